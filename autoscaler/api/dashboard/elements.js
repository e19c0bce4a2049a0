// Builds elements and formats figures. Text only ever enters the page as a text node.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null));
  return made;
}

// Leaves an unchanged part alone, so that a selection in it outlasts a refresh, and keeps the keyboard's place.
function fill(id, ...children) {
  const target = byId(id);
  const same = (child, index) => child.isEqualNode(target.childNodes[index]);
  if (children.length === target.childNodes.length && children.every(same)) return;
  const focused = target.contains(document.activeElement) && document.activeElement.dataset.explain;
  target.replaceChildren(...children);
  if (focused) target.querySelector(`button[data-explain="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

function explainer(name, label = name) {
  const button = element("button", "name", label);
  button.dataset.explain = name;
  return button;
}

// Each column is [heading, class, cell of a row].
function table(columns, rows) {
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const line = (row) => element("tr", "", ...columns.map(([, kind, cell]) => element("td", kind, cell(row))));
  return element("table", "", element("thead", "", head), element("tbody", "", ...rows.map(line)));
}

function filled(className, share) {
  const made = element("span", className);
  made.style.setProperty("--full", percent(share));
  return made;
}

const empty = (text) => element("p", "empty", text);
const whole = (number) => number.toLocaleString("en-US");
const percent = (share) => `${Math.round(share * 100)}%`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function dollars(amount, isEstimate = false) {
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: amount < 1 ? 4 : 2 };
  return `${isEstimate ? "~" : ""}$${amount.toLocaleString("en-US", digits)}`;
}

function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${Math.max(0, Math.floor(seconds))}s`;
  if (minutes < 60) return `${minutes}m`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

function clock(at, now, withSeconds = true) {
  const day = now - at > 20 * 3600 ? { month: "short", day: "numeric" } : {};
  const time = { hour: "2-digit", minute: "2-digit", second: withSeconds ? "2-digit" : undefined, hourCycle: "h23" };
  return new Date(at * 1000).toLocaleString(undefined, { ...day, ...time });
}

function eventLine(event, now) {
  const message = element("span", event.warning ? "warn toned" : "", event.message);
  return element("div", "event", element("time", "muted", clock(event.at, now)), message);
}
