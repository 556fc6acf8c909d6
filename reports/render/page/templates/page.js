"use strict";
// Filters, copy buttons, and focus for links. The page reads without any of it.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const form = document.getElementById("filters");
const KEYS = ["backend", "op", "dtype", "status"];
const show = (element, shown) => element.toggleAttribute("hidden", !shown);
const value = key => form.elements[key]?.value ?? "";

/** An element that says nothing of a key passes that key's filter. */
function passes(tags) {
  return KEYS.every(key => !value(key) || tags[key] === undefined || tags[key].split(" ").includes(value(key)));
}

function holdsWords(text) {
  return value("q").toLowerCase().split(/\s+/).every(word => text.toLowerCase().includes(word));
}

/** The search finds findings by their text, and the rest by name or through such a finding. */
function searcher() {
  const found = all(".finding").filter(finding => holdsWords(finding.textContent)).map(finding => finding.dataset);
  const agrees = (tags, other) => ["backend", "op"].every(key => !tags[key] || tags[key].split(" ").includes(other[key]));
  const names = tags => decodeURIComponent(["backend", "op", "dtype"].map(key => tags[key] ?? "").join(" "));
  return tags => !tags.op || holdsWords(names(tags)) || found.some(other => agrees(tags, other));
}

function filterMatrix(matches) {
  const table = document.querySelector(".matrix");
  if (!table) return;
  const columns = all(".dtype", table), kept = columns.map(column => passes(column.dataset));
  columns.forEach((column, place) => show(column, kept[place]));
  for (const heading of all(".backend", table)) {
    const own = columns.filter(column => !column.hidden && column.dataset.backend === heading.dataset.backend);
    show(heading, own.length);
    heading.colSpan = own.length || 1;
  }
  let family = null;
  for (const body of table.tBodies) {
    if (body.classList.contains("family")) {
      show(family = body, false);
      body.rows[0].cells[0].colSpan = 1 + kept.filter(Boolean).length;
      continue;
    }
    const wanted = all("td", body.rows[0]).map((cell, place) => {
      const tags = {...columns[place].dataset, ...body.dataset, ...cell.dataset};
      return passes(tags) && matches(tags);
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
  show(table.closest(".split"), all("tbody", table).some(body => !body.hidden));
}

function filter() {
  const matches = searcher();
  for (const element of all("[data-tags]")) {
    const isFound = element.matches(".finding") ? holdsWords(element.textContent) : matches(element.dataset);
    show(element, passes(element.dataset) && isFound);
  }
  filterMatrix(matches);
  for (const group of all("[data-group]")) {
    show(group, group.querySelector("[data-tags]:not([hidden], path), tbody[data-op]:not([hidden])"));
  }
  for (const link of all("nav a")) show(link, !document.querySelector(link.hash).hidden);
  for (const details of all("[data-opens]")) details.open ||= details.dataset.opens === value("op");
  const hasAny = document.querySelector("[data-tags][data-op]:not([hidden]), tbody[data-op]:not([hidden])");
  show(document.getElementById("nothing"), !hasAny && [...KEYS, "q"].some(value));
}

function remember() {
  const url = new URL(location.href);
  for (const key of [...KEYS, "q"]) {
    if (value(key)) url.searchParams.set(key, key === "q" ? value(key) : decodeURIComponent(value(key)));
    else url.searchParams.delete(key);
  }
  try {
    history.replaceState(null, "", url);
  } catch {
    // A viewer that shows the page in a sandboxed frame gives it no address of its own.
  }
}

function recall() {
  for (const [key, wanted] of new URL(location.href).searchParams) {
    const control = [...KEYS, "q"].includes(key) && form.elements[key];
    if (key === "q") control.value = wanted;
    else if (control) control.value = [...control.options].find(o => decodeURIComponent(o.value) === wanted)?.value ?? "";
  }
}

function clear() {
  for (const control of all("select, input", form)) control.value = "";
  filter();
  remember();
}

/** A link from another run may end otherwise, if that run found other conditions for the fault. */
function targetOf(id) {
  const start = id.slice(0, id.lastIndexOf("-") + 1);
  return document.getElementById(id) ?? (start && all(".finding .body").find(body => body.id.startsWith(start)));
}

function follow() {
  const target = location.hash && targetOf(location.hash.slice(1));
  if (!target) return;
  if (target.closest("[hidden]")) clear();
  const details = target.closest("details");
  if (details) {
    details.open = true;
    details.scrollIntoView();
    details.querySelector("summary").focus({preventScroll: true});
  } else if (target.closest(".why")) {
    target.focus();
  }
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
  const control = event.target.closest("a, .code button");
  if (control?.matches("button")) {
    copy(control);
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
addEventListener("hashchange", follow);
form.addEventListener("input", () => { filter(); remember(); });
form.addEventListener("reset", event => { event.preventDefault(); clear(); });
form.addEventListener("submit", event => event.preventDefault());

for (const element of [form, ...all(".code button")]) show(element, true);
recall();
if (location.search) filter();
follow();
