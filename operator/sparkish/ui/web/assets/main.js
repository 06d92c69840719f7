// The entry point. It renders a report's embedded data, or follows the driver.

// A report embeds its data. On the live page this is null until the first response.
let app = JSON.parse(getElement("app-data").textContent);

addEventListener("popstate", renderPage);
addEventListener("resize", renderPage);
matchMedia("(prefers-color-scheme: dark)").onchange = renderPage;
if (app) {
  decodeTimeline(app);
  renderPage();
} else {
  followDriver();
}
