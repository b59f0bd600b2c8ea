// Keeps a page current. The server renders every page; this asks for the page again, and changes only the nodes that
// differ, so that focus, selection, scroll and typed text stay as they are.
"use strict";

// Short requests, and no stream: a browser gives all its tabs together only six connections to one server.
const POLL_MS = 700;
const TYPING_PAUSE_MS = 150;
const MAX_ANSWER_MS = 6000;
const COPIED_MS = 1500;

let etag = "";
let lastAnswer = new Date();
let timer = 0;
let latestRequest = null;

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  latestRequest?.abort();
  const request = new AbortController();
  latestRequest = request;
  const deadline = setTimeout(() => request.abort(), MAX_ANSWER_MS);
  let problem = "";
  try {
    problem = await load(request.signal);
  } catch {
    problem = "silent";
  }
  clearTimeout(deadline);
  if (request !== latestRequest) return;
  showProblem(problem);
  schedule(POLL_MS);
}

// Returns the name of the problem, or "" if the page is current.
async function load(signal) {
  const response = await fetch(location.href, { signal, headers: { "If-None-Match": etag } });
  if (response.status === 304) return "";
  if (response.status === 403) return "restarted";
  // Each page that the console renders has an ETag, the page of an object that does not exist too.
  if (!response.headers.has("ETag")) return "failing";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  etag = response.headers.get("ETag");
  document.title = fresh.title;
  patchChildren(document.getElementById("page"), fresh.getElementById("page"));
  return "";
}

function showProblem(problem) {
  if (!problem) lastAnswer = new Date();
  const root = document.documentElement;
  if (problem === (root.dataset.lost ?? "")) return;
  document.getElementById("lost").hidden = !problem;
  if (!problem) {
    delete root.dataset.lost;
    return;
  }
  root.dataset.lost = problem;
  document.getElementById("lost-since").textContent = `${lastAnswer.toISOString().slice(11, 19)} UTC`;
  document.title = "Console lost · servicescale";
  // The next answer must be a whole page, to put the title back.
  etag = "";
}

// A node with an id or a data-key keeps its identity wherever it moves. Any other is matched by its position.
function getKey(node) {
  return node.id || node.dataset?.key || "";
}

function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}

function patchChildren(parent, freshParent) {
  const freshChildren = [...freshParent.childNodes];
  const freshKeys = new Set(freshChildren.map(getKey));
  // Siblings that share a key are matched in their order.
  const keyed = new Map([...freshKeys].map((key) => [key, []]));
  for (const child of [...parent.childNodes].filter(getKey)) {
    if (freshKeys.has(getKey(child))) keyed.get(getKey(child)).push(child);
    else child.remove();
  }
  let cursor = parent.firstChild;
  for (const fresh of freshChildren) {
    const match = getKey(fresh) ? keyed.get(getKey(fresh)).shift() : findUnkeyed(cursor, fresh);
    if (match?.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, cursor);
      continue;
    }
    // A node that is moved loses its focus, selection and scroll position, so where that matters the nodes before it
    // make way. Keyed ones come back later.
    const isNextElement = cursor?.nodeType === Node.TEXT_NODE && cursor.nextElementSibling === match;
    if (isNextElement || (match.parentNode === parent && isInUse(match))) cursor = removeUntil(cursor, match);
    if (match === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(match, cursor);
    patchNode(match, fresh);
  }
  removeUntil(cursor, null);
}

function findUnkeyed(cursor, fresh) {
  for (let node = cursor; node && !getKey(node); node = node.nextSibling) {
    if (node.nodeName === fresh.nodeName && node.classList?.[0] === fresh.classList?.[0]) return node;
    // Text is matched only in place: looking further would take the text that follows a later element.
    if (fresh.nodeType !== Node.ELEMENT_NODE) break;
  }
  return null;
}

function removeUntil(first, end) {
  let node = first;
  while (node !== end) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
  return end;
}

// Attributes that belong to the user: an opened section, a chosen option, and the answer to a click on Copy.
const USER_ATTRIBUTES = new Set(["open", "selected", "checked", "data-copied"]);

function patchNode(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (USER_ATTRIBUTES.has(name) || node.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else node.removeAttribute(name);
  }
  patchChildren(node, fresh);
}

// A form's values go into the address, so that a reload shows the same view.
function applyForm(form) {
  const values = [...new FormData(form)].filter(([, value]) => value !== "");
  const url = new URL(form.getAttribute("action"), location.href);
  url.search = new URLSearchParams(values);
  history.replaceState(null, "", url);
  latestRequest?.abort();
  latestRequest = null;
  schedule(TYPING_PAUSE_MS);
}

document.addEventListener("input", (event) => applyForm(event.target.form));
document.addEventListener("submit", (event) => {
  event.preventDefault();
  applyForm(event.target);
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button.copy");
  if (!button) return;
  const command = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(command.textContent);
  } catch {
    // The browser has refused. The selected command can still be copied by hand.
    getSelection().selectAllChildren(command);
    return;
  }
  button.dataset.copied = "";
  setTimeout(() => delete button.dataset.copied, COPIED_MS);
});

function focusField(field) {
  field.focus();
  field.select();
}

function focusRow(step) {
  const links = [...document.querySelectorAll("main tbody th a")];
  const current = links.indexOf(document.activeElement);
  links[current < 0 ? 0 : current + step]?.focus();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const target = [...document.querySelectorAll("[data-shortcut]")].find((node) => node.dataset.shortcut === event.key);
  if (target?.href) target.click();
  else if (target) focusField(target);
  else if (event.key === "j") focusRow(1);
  else if (event.key === "k") focusRow(-1);
  else return;
  event.preventDefault();
});

// A browser slows the timers of a hidden tab down to one a minute.
document.addEventListener("visibilitychange", () => document.hidden || schedule(0));

// The cookie has the token from here on, so it leaves the address bar.
history.replaceState(null, "", document.documentElement.dataset.url + location.hash);
schedule(POLL_MS);
