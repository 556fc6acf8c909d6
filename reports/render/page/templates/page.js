"use strict";
// Filters, arrow keys, copy buttons, and focus for links. The page reads without any of it.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const form = document.getElementById("filters"), table = document.querySelector(".matrix");
const KEYS = ["backend", "op", "dtype", "status", "severity"], CONTROLS = [...KEYS, "q"];
const show = (element, shown) => element.toggleAttribute("hidden", !shown);
const value = key => form.elements[key]?.value ?? "";

/** An element that says nothing of a key passes that key's filter. */
const has = (tags, key, wanted) => !wanted || tags[key] === undefined || tags[key].split(" ").includes(wanted);
const passes = tags => KEYS.every(key => has(tags, key, value(key)));

/** "float16" for "float16", "f16" or "fp16"; null for any other word. */
function dtypeIn(word) {
  const parts = /^(b?)f(?:p|loat)?(16|32|64)$/.exec(word);
  return parts && `${parts[1]}float${parts[2]}`;
}

/** The search finds findings by their text, and the rest by name or through such a finding. */
function searcher() {
  const typed = value("q").toLowerCase().split(/\s+/), dtypes = typed.map(dtypeIn).filter(Boolean);
  const words = typed.filter(word => word && !dtypeIn(word));
  const holdsWords = text => words.every(word => text.toLowerCase().includes(word));
  const hasDtypes = tags => dtypes.every(dtype => has(tags, "dtype", dtype));
  const ownText = finding => all("summary, dd:not(.terms), pre", finding).map(part => part.textContent).join(" ");
  const found = new Set(all(".finding").filter(each => hasDtypes(each.dataset) && (!words.length || holdsWords(ownText(each)))));
  const agrees = (tags, other) => ["backend", "op"].every(key => has(tags, key, other[key]))
    && (!tags.dtype || tags.dtype.split(" ").some(dtype => has(other, "dtype", dtype)));
  const names = tags => decodeURIComponent(["backend", "op"].map(key => tags[key] ?? "").join(" "));
  const matches = tags => hasDtypes(tags)
    && (!words.length || !tags.op || holdsWords(names(tags)) || [...found].some(other => agrees(tags, other.dataset)));
  return {found, matches};
}

/** Returns the tags of the cells that match. */
function filterMatrix(matches) {
  if (!table) return [];
  const columns = all(".dtype", table), kept = columns.map(column => passes(column.dataset) && matches(column.dataset));
  columns.forEach((column, place) => show(column, kept[place]));
  for (const heading of all(".backend", table)) {
    const own = columns.filter(column => !column.hidden && column.dataset.backend === heading.dataset.backend);
    show(heading, own.length);
    heading.colSpan = own.length || 1;
  }
  const matching = [];
  let family = null;
  for (const body of table.tBodies) {
    if (body.classList.contains("family")) {
      show(family = body, false);
      body.rows[0].cells[0].colSpan = 1 + kept.filter(Boolean).length;
      continue;
    }
    const wanted = all("td", body.rows[0]).map((cell, place) => {
      const tags = {severity: "", ...columns[place].dataset, ...body.dataset, ...cell.dataset};
      return passes(tags) && matches(tags) && matching.push(tags) > 0;
    });
    show(body, wanted.includes(true));
    if (family && !body.hidden) show(family, true);
    for (const row of body.hidden ? [] : body.rows) {
      all("td", row).forEach((cell, place) => {
        show(cell, kept[place]);
        cell.classList.toggle("aside", !wanted[place]);
      });
    }
  }
  show(table.closest(".split"), matching.length);
  if (!isInView(stop)) makeStop(all("tbody:not([hidden], .family) th", table)[0]);
  return matching.filter(tags => tags.status);
}

/** A backend's card counts only what the filters leave. Its verdict is on the whole run, and so steps aside. */
function recount(card, cells) {
  const findings = all(".finding:not([hidden])").map(each => each.dataset).filter(tags => tags.backend === card.dataset.backend);
  const counts = new Map();
  for (const label of cells.map(tags => decodeURIComponent(tags.status.split(" ")[0]))) counts.set(label, (counts.get(label) ?? 0) + 1);
  card.querySelector(".matching").textContent = `Cells that match: ${[...counts].map(([label, n]) => `${n} ${label}`).join(", ")}.`;
  for (const line of all("[data-rated]", card)) {
    const own = findings.filter(tags => tags.severity === line.dataset.rated && tags.status !== "known");
    show(line, own.length);
    line.querySelector(".count").textContent = own.length;
    for (const link of all("a", line)) show(link, own.some(tags => tags.op === link.dataset.op));
  }
}

function filter() {
  const {found, matches} = searcher(), cells = filterMatrix(matches);
  const isNarrowed = CONTROLS.some(key => key !== "backend" && value(key));
  const byBackend = new Map(all(".verdict").map(card => [card.dataset.backend, []]));
  for (const cell of cells) byBackend.get(cell.backend).push(cell);
  for (const element of all("[data-tags]")) {
    const tags = element.dataset;
    // What sums up a backend or an operator stays for as long as one of its cells does.
    const isFound = element.matches(".finding") ? found.has(element)
      : element.closest(".verdict, .covered") ? !isNarrowed || byBackend.get(tags.backend).some(cell => has(tags, "op", cell.op))
      : matches(tags);
    show(element, passes(tags) && isFound);
  }
  for (const card of all(".verdict")) recount(card, byBackend.get(card.dataset.backend));
  for (const group of all("[data-group]")) {
    show(group, group.querySelector("[data-tags]:not([hidden], path), tbody[data-op]:not([hidden])"));
  }
  document.body.classList.toggle("narrowed", isNarrowed);
  for (const link of all("nav a")) show(link, !document.querySelector(link.hash).hidden);
  for (const details of all("[data-opens]")) details.open ||= details.dataset.opens === value("op");
  const hasAny = document.querySelector("[data-tags][data-op]:not([hidden]), tbody[data-op]:not([hidden])");
  show(document.getElementById("nothing"), !hasAny && CONTROLS.some(value));
}

/** Puts the filters into the address. A link to what they hide would undo them on a reload, and so is dropped. */
function remember(method) {
  const url = new URL(location.href);
  for (const key of CONTROLS) {
    if (value(key)) url.searchParams.set(key, key === "q" ? value(key) : decodeURIComponent(value(key)));
    else url.searchParams.delete(key);
  }
  if (target()?.closest("[hidden]")) url.hash = "";
  try {
    if (url.href !== location.href) history[method](null, "", url);
  } catch {
    // A viewer that shows the page in a sandboxed frame gives it no address of its own.
  }
}

/** Sets the filters from the address, and drops from that any value which this page does not have. */
function recall() {
  const wanted = new URL(location.href).searchParams, before = CONTROLS.map(value);
  for (const control of all("select, input", form)) {
    const text = wanted.get(control.name) ?? "";
    control.value = control.options ? [...control.options].find(o => decodeURIComponent(o.value) === text)?.value ?? "" : text;
  }
  if (CONTROLS.some((key, place) => value(key) !== before[place])) filter();
  follow();
  remember("replaceState");
}

function clear(method) {
  for (const control of all("select, input", form)) control.value = "";
  filter();
  remember(method);
}

/** A run that met the fault first in another check has another name for it. */
function target() {
  const id = location.hash.slice(1);
  return document.getElementById(id) ?? all("[data-aliases]").find(body => body.dataset.aliases.split(" ").includes(id));
}

/** Says so if a link's finding is not here, and offers those of the same backend and operator. */
function tellIfMissing() {
  const id = location.hash.slice(1), notice = document.getElementById("missing");
  show(notice, id.startsWith("finding-") && !target());
  if (notice.hidden) return;
  const start = id.slice(0, id.lastIndexOf("-") + 1), others = all(".finding .body").filter(body => body.id.startsWith(start));
  show(notice.querySelector("span"), others.length);
  notice.querySelector("ul").replaceChildren(...others.map(body => {
    const item = document.createElement("li"), title = body.parentElement.querySelector("h4");
    const when = title.querySelector(".when")?.textContent ?? "";
    const textContent = `${title.textContent.replace(when, "").trim()}. ${when}`;
    item.append(Object.assign(document.createElement("a"), {href: `#${body.id}`, textContent}));
    return item;
  }));
  notice.focus();
}

function follow() {
  tellIfMissing();
  const wanted = target();
  if (!wanted) return;
  if (wanted.closest("[hidden]")) clear("replaceState");
  const details = wanted.closest("details");
  if (details) {
    details.open = true;
    details.scrollIntoView();
    details.querySelector("summary").focus({preventScroll: true});
  } else if (wanted.closest(".why")) {
    wanted.focus();
  }
}

// The matrix is one stop for the Tab key, and the arrow keys move within it.
let stop = null;
const isInView = element => element?.getClientRects().length > 0 && !element.closest(".aside");
const controlOf = cell => cell.querySelector("a, summary") ?? cell;

function makeStop(cell) {
  if (!cell) return;
  if (stop) controlOf(stop).tabIndex = -1;
  controlOf(stop = cell).tabIndex = 0;
}

function cellsToward(key, cell) {
  const row = cell.parentElement, cells = [...row.cells], rows = all("tbody:not(.family) tr", table);
  const below = rows.map(each => each.cells[cell.cellIndex]), place = rows.indexOf(row);
  return {
    ArrowRight: cells.slice(cell.cellIndex + 1), ArrowLeft: cells.slice(0, cell.cellIndex).reverse(),
    ArrowDown: below.slice(place + 1), ArrowUp: below.slice(0, place).reverse(),
    Home: cells, End: cells.toReversed(),
  }[key];
}

function move(event) {
  if (!/^(Arrow|Home|End)/.test(event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  makeStop(cellsToward(event.key, stop).find(isInView));
  controlOf(stop).focus({preventScroll: true});
  stop.scrollIntoView({block: "nearest", inline: "nearest"});  // clear of the headings
}

let opener = null;

function closeReason() {
  const {scrollX, scrollY} = window;
  location.replace("#_");  // only a change of place ends :target
  scrollTo(scrollX, scrollY);
  opener?.focus({preventScroll: true});
}

async function copy(button) {
  const code = button.nextElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => button.textContent = "Copy", 2000);
}

addEventListener("click", event => {
  const control = event.target.closest("a, .code button, .errors > summary");
  if (control?.matches("button")) {
    copy(control);
  } else if (control?.matches("summary")) {
    event.preventDefault();
    const details = control.parentElement;
    details.open = !details.open;
    details.scrollIntoView({block: details.open ? "start" : "nearest"});
  } else if (control?.matches(".close")) {
    event.preventDefault();
    closeReason();
  } else if (control) {
    if (!control.closest(".why")) opener = control;
    if (control.hash === location.hash) setTimeout(follow);
  }
});
addEventListener("keydown", event => {
  if (event.key === "Escape" && document.querySelector(".why:target, .why :target")) closeReason();
});
addEventListener("popstate", recall);  // Back, Forward, and every link within the page
let typedLast = false;
form.addEventListener("input", event => {
  // Back undoes a filter, and a whole search at once.
  const isTyped = event.target.name === "q";
  filter();
  remember(isTyped && typedLast ? "replaceState" : "pushState");
  typedLast = isTyped;
});
form.addEventListener("focusout", () => typedLast = false);
form.addEventListener("reset", event => { event.preventDefault(); clear("pushState"); });
form.addEventListener("submit", event => event.preventDefault());

if (table) {
  for (const control of [table.parentElement, ...all("a, summary", table)]) control.tabIndex = -1;
  makeStop(table.querySelector("tbody:not(.family) th"));
  table.addEventListener("focusin", event => makeStop(event.target.closest("td, th")));
  table.addEventListener("keydown", move);
}
for (const element of [form, ...all(".code button, .keys")]) show(element, true);
// Links scroll to just below the filters, however many lines those take.
const bar = document.querySelector(".top"), measureBar = () => document.documentElement.style.setProperty("--top", `${bar.offsetHeight}px`);
new ResizeObserver(measureBar).observe(bar);
measureBar();
recall();
