// What the console gains from a script: live updates, plain links, local times, keys and the theme switch.
// No page needs it.
(() => {
  const POLL_MS = 1500;
  const root = document.documentElement;

  /** @param {string} selector @param {ParentNode} [within] @returns {HTMLElement[]} */
  const all = (selector, within = document) =>
    [...within.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);

  /** @param {string} address */
  const fetchLive = (address) =>
    fetch(address, { headers: { "Callgate-Live": "1" }, signal: AbortSignal.timeout(10000) });

  const plainAddress = () => all("main")[0]?.dataset.address ?? "/";

  /** Storage throws where the browser has it turned off. @param {() => void} use */
  function withStorage(use) {
    try {
      use();
    } catch {}
  }

  /** A sign-in's secret path moves from the address bar, whence it would be copied, to storage, which unlike a cookie
   * belongs to one port. */
  function hideBase() {
    withStorage(() => {
      localStorage.setItem("base", document.baseURI);
      history.replaceState(null, "", location.origin + plainAddress() + location.hash);
    });
  }

  /** So that Back returns straight to this page, and a link within it loads nothing. @param {MouseEvent} event */
  function restoreBase(event) {
    const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
    if (elsewhere || !(event.target instanceof Element && event.target.closest("a[href]"))) return;
    history.replaceState(null, "", `.${plainAddress()}`);
  }

  /** A link's menu offers to copy it. @param {MouseEvent} event */
  function makePlain(event) {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    if (link) link.href = link.href.replace(document.baseURI, `${location.origin}/`);
  }

  /** Takes a plain link past the sign-in page, if this browser's sign-in still holds. */
  function resume() {
    const base = localStorage.getItem("base");
    const next = new URLSearchParams(location.search).get("next");
    if (location.pathname !== "/signin" || !base || !next) return;
    root.classList.add("resuming");
    fetchLive(`${base}live`)
      .then((response) => {
        if (response.ok) return location.replace(base + next.slice(1) + location.hash);
        if (response.status === 401) localStorage.removeItem("base");
        throw new Error("not signed in");
      })
      .catch(() => root.classList.remove("resuming"));
  }

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
    root.dataset.theme = next;
    withStorage(() => (next === system ? localStorage.removeItem("theme") : localStorage.setItem("theme", next)));
  }

  /** @param {Date} time */
  function relative(time) {
    const seconds = (time.getTime() - Date.now()) / 1000;
    const size = Math.abs(seconds);
    if (size < 60) return seconds > 5 ? "in under a minute" : "just now";
    /** @type {[Intl.RelativeTimeFormatUnit, number]} */
    const [unit, length] = size < 5400 ? ["minute", 60] : size < 129600 ? ["hour", 3600] : ["day", 86400];
    return new Intl.RelativeTimeFormat("en", { style: "short" }).format(Math.round(seconds / length), unit);
  }

  const clock = new Intl.DateTimeFormat("en-GB", {
    day: "numeric",
    month: "short",
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
  });

  function showTimes() {
    for (const element of all("time[datetime]")) {
      const time = new Date(element.getAttribute("datetime") ?? "");
      if (Number.isNaN(time.getTime())) continue;
      const text = "relative" in element.dataset ? relative(time) : clock.format(time);
      if (element.textContent !== text) element.textContent = text;
    }
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const active = document.activeElement;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (active instanceof HTMLElement && active.matches("input, select, textarea")) {
      if (event.key === "Escape") active.blur();
    } else if (event.key === "/") {
      event.preventDefault();
      const [search] = all("input[type=search]");
      if (search) search.focus();
      else if (all("nav").length > 0) location.assign("decisions#text");
    } else if (event.key === "j" || event.key === "k") {
      const rows = all("a[data-row]");
      const at = active instanceof HTMLElement ? rows.indexOf(active) : -1;
      rows[Math.min(Math.max(at + (event.key === "j" ? 1 : -1), 0), rows.length - 1)]?.focus();
    }
  }

  /** Each live region as the server last sent it, so that one which has not changed is left alone.
   * @type {Map<string, string>} */
  const served = new Map();

  /** @param {string} html */
  function update(html) {
    const fresh = new DOMParser().parseFromString(html, "text/html");
    for (const region of all("[data-live]")) {
      const next = fresh.getElementById(region.id);
      if (!next) return location.reload();
      if (next.innerHTML === served.get(region.id)) continue;
      served.set(region.id, next.innerHTML);
      const focused = region.contains(document.activeElement) ? document.activeElement?.id : undefined;
      region.replaceChildren(...next.childNodes);
      if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    }
  }

  /** @param {string} count */
  function showCount(count) {
    const [badge] = all("#waiting");
    if (!badge || badge.textContent === count) return;
    badge.textContent = count;
    badge.hidden = count === "0";
    document.title = (count === "0" ? "" : `(${count}) `) + document.title.replace(/^\(\d+\+?\) /, "");
  }

  async function poll() {
    const address = served.size > 0 ? `.${plainAddress()}` : "live";
    let reached = false;
    try {
      const response = await fetchLive(address);
      if (response.status === 401) return location.reload();
      const count = response.headers.get("Callgate-Waiting");
      if (response.ok && count !== null) {
        showCount(count);
        update(await response.text());
        reached = true;
      }
    } catch {}
    for (const notice of all("#offline")) notice.hidden = reached;
    showTimes();
    setTimeout(poll, POLL_MS);
  }

  // Before the first paint, so that the other theme does not flash.
  withStorage(() => {
    const theme = localStorage.getItem("theme");
    if (theme) root.dataset.theme = theme;
  });
  withStorage(resume);
  root.classList.add("scripted");

  document.addEventListener("DOMContentLoaded", () => {
    for (const region of all("[data-live]")) served.set(region.id, region.innerHTML);
    for (const button of all("#theme")) button.addEventListener("click", switchTheme);
    document.addEventListener("keydown", onKey);
    showTimes();
    if (all("nav").length === 0) return;
    for (const name of ["pageshow", "hashchange"]) addEventListener(name, hideBase);
    document.addEventListener("click", restoreBase);
    document.addEventListener("contextmenu", makePlain);
    setTimeout(poll, POLL_MS);
  });
})();
