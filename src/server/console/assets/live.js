// Keeps a page current: fetches it again, and swaps the parts marked `data-live` that have changed.

const INTERVAL_MS = 2000;

/**
 * Whether the reader is using this part, so that a swap would lose a form or a selection.
 * @param {Element} part
 * @returns {boolean}
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return isSelected || part.matches(":popover-open, :active, :has(:popover-open, :focus-visible)");
}

/** @returns {Promise<void>} */
async function refresh() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !fresh.isEqualNode(part) && !isInUse(part)) part.replaceWith(fresh);
  }
}

/** @returns {Promise<void>} */
async function keepCurrent() {
  const started = performance.now();
  if (!document.hidden) {
    const isStale = await refresh().then(() => false, () => true);
    document.body.classList.toggle("stale", isStale);
  }
  // A page that is costly to make is asked for less often.
  setTimeout(keepCurrent, Math.min(Math.max(INTERVAL_MS, 5 * (performance.now() - started)), 30_000));
}

if (document.querySelector("[data-live]")) setTimeout(keepCurrent, INTERVAL_MS);

for (const filters of document.forms) {
  if (filters.matches(".filters")) filters.addEventListener("change", () => filters.submit());
}
