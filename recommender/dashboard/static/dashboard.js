// The pages work without this. It keeps their panels up to date, and copies the URL.

const LEAST_PAUSE = 3000;
const livePanels = (page) => [...page.querySelectorAll("[data-live]")];
const shown = new Map(livePanels(document).map((panel) => [panel.id, panel.outerHTML]));

async function refresh() {
  const reply = await fetch(location.pathname);
  if (reply.redirected) return location.assign(reply.url); // The session has ended.
  if (!reply.ok) throw new Error(reply.statusText);
  for (const panel of livePanels(new DOMParser().parseFromString(await reply.text(), "text/html"))) {
    if (shown.get(panel.id) !== panel.outerHTML) {
      shown.set(panel.id, panel.outerHTML);
      document.getElementById(panel.id).replaceWith(panel);
    }
  }
}

async function keepFresh() {
  const started = performance.now();
  if (!document.hidden) {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  // A large project's page is slow to make, and must not take the server from the annotators.
  setTimeout(keepFresh, Math.max(LEAST_PAUSE, 20 * (performance.now() - started)));
}

if (shown.size) setTimeout(keepFresh, LEAST_PAUSE);

for (const button of document.querySelectorAll("[data-copies]")) {
  button.hidden = !navigator.clipboard; // Browsers offer it only over TLS, or on this machine.
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copies).textContent);
    button.textContent = "Copied";
  });
}
