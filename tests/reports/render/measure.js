function luminance(colour) {
  const [r, g, b] = colour.match(/[\d.]+/g).map(n => n / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b;
}

function measure(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  const style = element => page.defaultView.getComputedStyle(element);
  const behind = element => {
    const colour = style(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const contrast = element => {
    const [dark, light] = [style(element).color, behind(element)].map(luminance).sort((a, b) => a - b);
    return (light + 0.05) / (dark + 0.05);
  };
  const shownChecks = () => all("tr.check").filter(row => row.offsetHeight).length;

  const checks = [shownChecks()];
  page.querySelector(".matrix summary").click();
  checks.push(shownChecks());
  all("details").forEach(details => details.open = true);
  return {
    checks,
    title: page.title,
    headings: all("h2").map(heading => heading.textContent),
    backends: all(".verdict h3").map(heading => heading.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    brightness: luminance(behind(page.body)),
    contrast: Math.min(...all("body :is(p, a, b, dt, dd, em, th, td, small, pre, .mark, .muted)").map(contrast)),
    brokenLinks: all("a").map(a => a.getAttribute("href")).filter(href => !page.getElementById(href.slice(1))),
    active: all("script, img, iframe, object, [src], link:not([href^='data:'])").length,
    fetched: page.defaultView.performance.getEntriesByType("resource").length,
    findings: all(".finding").length,
    pictures: all(".finding svg").filter(svg => svg.getBBox().width > 0 && svg.clientWidth > 250).length,
    plots: all("#accuracy svg").filter(svg => svg.getBBox().width > 0 && svg.clientWidth > 250).length,
    marks: Object.fromEntries(all("#conformance tbody tr:first-child").map(row => {
      const mark = row.querySelector(".mark");
      return [row.cells[0].textContent, [mark.title, mark.textContent]];
    })),
  };
}
