// Keeps the page up to date by fetching it again and changing only what differs.
"use strict";

const PAUSE_MS = 2000;
const PATIENCE_MS = 15000;
const BASE = /^\/[0-9a-f]{12}(?=\/)/;
const { base, mode } = document.body.dataset;
const main = document.getElementById("main");
const pulse = document.getElementById("pulse");
const away = document.getElementById("away");

let timer = null;
let isFetching = false;
let isPaused = false;
let updated = new Date();

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function isInUse(node) {
  return node.contains(document.activeElement) || isSelected(node);
}

function isLike(old, fresh) {
  return old.nodeName === fresh.nodeName && (old.id ?? "") === (fresh.id ?? "");
}

function isAtEnd(box) {
  return box.scrollHeight - box.scrollTop - box.clientHeight < 8;
}

function updateText(old, text) {
  if (text.startsWith(old.data)) {
    if (text.length > old.length) old.appendData(text.slice(old.length));
  } else if (!isSelected(old)) {
    old.data = text;
  }
}

// Output follows its end, unless the reader has scrolled back or is selecting some of it.
function updateOutput(box, text) {
  box.normalize();
  const follows = isAtEnd(box) && !isSelected(box);
  if (follows || text.startsWith(box.textContent)) updateText(box.firstChild, text);
  if (follows) box.scrollTop = box.scrollHeight;
}

function updateAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return updateText(old, fresh.data);
  if (old.matches("pre.text")) return updateOutput(old, fresh.textContent);
  updateAttributes(old, fresh);
  updateChildren(old, fresh);
}

// What is in use is never moved or removed, since either would drop the focus or the selection.
function updateChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  const byId = new Map([...parent.children].filter((node) => node.id).map((node) => [node.id, node]));
  let next = parent.firstChild;
  const dropNext = () => {
    const node = next;
    next = node.nextSibling;
    if (!isInUse(node)) node.remove();
  };
  for (const node of wanted) {
    while (next?.id && !ids.has(next.id)) dropNext();
    const known = node.id ? byId.get(node.id) : next;
    if (!known || !isLike(known, node)) {
      parent.insertBefore(node, next);
      if (node.querySelectorAll) showEnds(node);
      continue;
    }
    if (known === next) next = next.nextSibling;
    else if (!isInUse(known)) parent.insertBefore(known, next);
    else {
      while (next && next !== known) dropNext();
      next = next?.nextSibling;
    }
    byId.delete(node.id);
    update(known, node);
  }
  while (next) dropNext();
}

function showEnds(root) {
  if (new URLSearchParams(location.search).has("offset")) return;
  for (const box of root.parentNode.querySelectorAll("pre.text:not([data-seen])")) {
    box.dataset.seen = "";
    box.scrollTop = box.scrollHeight;
  }
}

function tell(trouble) {
  const message = trouble && `${trouble} This page is as of ${updated.toLocaleTimeString()}.`;
  if (away.textContent !== message) away.textContent = message;
  pulse.textContent = isPaused ? "Paused" : trouble ? "Away" : "Live";
  pulse.className = isPaused ? "paused" : trouble ? "away" : "";
}

async function fetchPage() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (mode === "waiting" && response.status !== 503) return location.reload();
  if (response.status === 401) return tell("You have been signed out. Run kuntur web for a new link.");
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (isPaused) return;
  updateChildren(main, page.getElementById("main"));
  updated = new Date();
  tell("");
}

async function refresh() {
  clearTimeout(timer);
  if (isFetching || isPaused || document.hidden) return;
  const began = performance.now();
  isFetching = true;
  await fetchPage().catch(() => tell("The pool does not answer. Trying again."));
  isFetching = false;
  // A page that is costly to make is asked for less often.
  timer = setTimeout(refresh, Math.min(Math.max(PAUSE_MS, 5 * (performance.now() - began)), PATIENCE_MS));
}

// Unlike a cookie, this is kept from other ports. It lets a bookmark or a colleague's link find the session.
function findSession() {
  const known = localStorage.getItem("base");
  if (mode !== "signed-out") {
    if (base) localStorage.setItem("base", base);
  } else if (known && location.pathname.startsWith(`${known}/`)) {
    localStorage.removeItem("base");
  } else if (known) {
    const isPage = BASE.test(location.pathname);
    location.replace(known + (isPage ? location.pathname.replace(BASE, "") + location.search : "/"));
  }
}

showEnds(main);
if (mode === "live" || mode === "waiting") {
  pulse.hidden = mode === "waiting";
  pulse.addEventListener("click", () => {
    isPaused = !isPaused;
    tell("");
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, PAUSE_MS);
}
addEventListener("keydown", (event) => {
  const field = document.getElementById("sought");
  if (event.key === "/" && field && event.target !== field && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    field.focus();
  }
});
document.querySelector("footer form")?.addEventListener("submit", () => localStorage.removeItem("base"));
findSession();
