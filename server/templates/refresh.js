// Keeps the parts marked `data-live` current. It leaves the form alone, and any text that is selected.
async function refresh() {
  let page = null;
  try {
    const reply = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(8000) });
    if (reply.ok) page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {}
  document.getElementById("unreachable").hidden = page !== null;
  for (const part of page ? document.querySelectorAll("[data-live]") : []) {
    const fresh = page.getElementById(part.id);
    const isSelected = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
    if (!isSelected && part.innerHTML !== (fresh?.innerHTML ?? "")) part.replaceChildren(...(fresh?.childNodes ?? []));
  }
}
setInterval(() => document.hidden || refresh(), 5000);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
