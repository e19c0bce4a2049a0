// Builds elements and formats figures. Text only ever enters the page as a text node.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// An element with a key is matched with its earlier self wherever that stands. See `fill`.
const keyed = (key, made) => Object.assign(made, { key });

// `data` says what a click does: see the listener in main.js.
function button(className, label, data) {
  const made = element("button", className, label);
  Object.assign(made.dataset, data);
  return keyed(JSON.stringify(data), made);
}

const explainer = (name, label = name) => button("name", label, { explain: name });
const badge = (tone, word) => element("span", `badge ${tone}`, word);
const empty = (text) => element("p", "empty", text);

// Sets the commands in a message apart. The command for a node's log opens that node.
function prose(text) {
  return text.split(/`(autoscaler [^`]+)`/).map((part, index) => {
    if (index % 2 === 0) return part;
    const node = part.match(/^autoscaler logs (\S+)$/)?.[1];
    return node ? explainer(node, element("code", "", part)) : element("code", "", part);
  });
}

// Each column is [heading, class, cell of a row].
function table(columns, rows, keyOf) {
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const cells = (row) => columns.map(([, kind, cell]) => element("td", kind, ...[cell(row)].flat()));
  const lines = rows.map((row) => keyed(keyOf(row), element("tr", "", ...cells(row))));
  return element("table", "", element("thead", "", head), element("tbody", "", ...lines));
}

function filled(className, share) {
  const made = element("span", className);
  made.style.setProperty("--full", percent(share));
  return made;
}

const whole = (number) => number.toLocaleString("en-US");
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const listed = (parts, between = ", ") => parts.filter(Boolean).join(between);

function dollars(amount, mostDigits = 2) {
  const digits = { minimumFractionDigits: Math.min(2, mostDigits), maximumFractionDigits: mostDigits };
  return `${amount < 0 ? "-" : ""}$${Math.abs(amount).toLocaleString("en-US", digits)}`;
}

const hourly = (amount, isEstimate = false) => `${isEstimate ? "~" : ""}${dollars(amount, Math.abs(amount) < 1 ? 4 : 2)}/h`;

function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return `${Math.max(0, Math.floor(seconds))}s`;
  if (minutes < 60) return `${minutes}m`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

// With the date, unless that is the date of `now`.
function clock(at, now, withSeconds = true) {
  const [date, today] = [new Date(at * 1000), new Date(now * 1000)];
  const day = date.toDateString() === today.toDateString() ? "" : `${DAY.format(date)} `;
  return day + date.toTimeString().slice(0, withSeconds ? 8 : 5);
}

const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
