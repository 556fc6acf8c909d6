// Facts about the page as Chromium lays it out, with everything opened.
() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const luminance = colour => {
    const [r, g, b] = colour.match(/[\d.]+/g).map(n => n / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const contrast = element => {
    const [dark, light] = [getComputedStyle(element).color, behind(element)].map(luminance).sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05);
  };
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 4 && b.top < a.bottom - 4;
  const overlaps = holder => {
    const labels = all("text, .ticks span", holder).map(label => [label.textContent, label.getBoundingClientRect()]);
    return labels.flatMap(([text, box], n) => labels.slice(n + 1).filter(other => meet(box, other[1])).map(other => [text, other[0]]));
  };

  all("details").forEach(details => details.open = true);
  const ids = all("[id]").map(element => element.id);
  return {
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    brightness: luminance(behind(document.body)),
    contrast: Math.min(...all("body :is(p, a, b, dt, dd, em, th, td, small, pre, label, button, sup, .mark, .muted)").map(contrast)),
    brokenLinks: all("a").map(a => a.getAttribute("href")).filter(href => !document.getElementById(href.slice(1))),
    repeatedIds: ids.length - new Set(ids).size,
    active: all("script, img, iframe, object, [src], link:not([href^='data:'])").length,
    fetched: performance.getEntriesByType("resource").length,
    overlaps: all("svg, .shares thead").flatMap(overlaps),
    brokenNumbers: all(".n").filter(number => new Set([...number.getClientRects()].map(box => box.top)).size > 1).length,
  };
}
