// Changes the page in place, so that a refresh keeps the focus and the selection.

function fill(id, ...children) {
  const target = byId(id);
  const hadFocus = target.contains(document.activeElement);
  patchChildren(target, [...element("div", "", ...children).childNodes]);
  // What had the focus is no longer listed: the keyboard goes on from this part of the page.
  if (hadFocus && !target.contains(document.activeElement)) {
    target.closest("section, dialog")?.querySelector("h2, button")?.focus({ preventScroll: true });
  }
}

function patchChildren(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.key ?? ""}`;
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.get(identity(node))?.push(node)) spare.set(identity(node), [node]);
  }
  const children = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    return old ? patch(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let following = null;
  for (const node of children.reverse()) {
    if (node.parentNode !== parent || !mayStay(node, following)) parent.insertBefore(node, following);
    following = node;
  }
}

// A node that is moved loses the focus and the selection, so the others are moved around it.
function mayStay(node, following) {
  if (node.nextSibling === following) return true;
  const isInUse = node.contains(document.activeElement) || getSelection().containsNode(node, true);
  return isInUse && (!following || node.compareDocumentPosition(following) & Node.DOCUMENT_POSITION_FOLLOWING);
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) return patchText(old, fresh.data);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The page's policy forbids setting a style as an attribute.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, [...fresh.childNodes]);
  return old;
}

// Replaces only the part that differs, as a selection outside that part survives.
function patchText(node, text) {
  const old = node.data;
  if (old === text) return node;
  const shorter = Math.min(old.length, text.length);
  let [start, tail] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (tail < shorter - start && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(start, old.length - start - tail, text.slice(start, text.length - tail));
  return node;
}

// A click is lost if its target moves between the press and the release, so a refresh waits for the release.
const LONGEST_PRESS_MS = 3000;
let released = Promise.resolve();

addEventListener("pointerdown", () => {
  released = new Promise((resolve) => {
    const ended = new AbortController();
    const end = () => (ended.abort(), setTimeout(resolve));
    for (const name of ["pointerup", "pointercancel"]) addEventListener(name, end, { signal: ended.signal });
    setTimeout(end, LONGEST_PRESS_MS);
  });
});
