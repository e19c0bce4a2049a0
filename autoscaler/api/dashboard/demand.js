// What is asked of the cluster: pending work and requests, each with its reason.

const MOST_ENTRIES = 50;
const URGENCY = ["impossible", "waiting", "met"];

function drawEntries(id, entries, draw, whenNone) {
  const rest = entries.length - MOST_ENTRIES;
  const more = rest > 0 ? [empty(`And ${whole(rest)} more: autoscaler status --all lists them.`)] : [];
  fill(id, ...(entries.length ? entries.slice(0, MOST_ENTRIES).map(draw) : [empty(whenNone)]), ...more);
}

function entry(title, tone, badge, ...lines) {
  const head = element("div", "", title, element("span", `badge ${tone}`, badge));
  return element("div", "entry", head, ...lines.map((line) => element("p", "muted", line)));
}

function waitingEntry({ kind, name, shape, count, stuck, reasons }) {
  const prefix = { demand: `${whole(count)} x `, gang: `gang ${name}: `, headroom: "headroom " }[kind];
  const lines = reasons.map((part) => (reasons.length > 1 ? `${whole(part.count)}: ${part.reason}` : part.reason));
  const [tone, badge] = stuck ? ["bad", `${whole(stuck)} stuck`] : ["warn", "on its way"];
  return entry(explainer(name, prefix + shape), tone, badge, ...lines);
}

function requestEntry(request) {
  const lapse = request.expires_in_s === null ? "" : `; lapses in ${duration(request.expires_in_s)}`;
  const title = element("span", "", explainer(request.name), `\u2002${request.asks_for}`);
  return entry(title, request.state, request.state, request.reason + lapse);
}

function drawDemand({ waiting, requests, messages }) {
  const urgentFirst = requests.toSorted((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
  drawEntries("waiting", waiting, waitingEntry, messages.engine ? "Unknown while the engine is silent." : "Nothing is waiting.");
  drawEntries("requests", urgentFirst, requestEntry, "There are no requests.");
}
