// What has happened: the nodes that have gone, and the loop's events.

const EVENTS_ASKED = 500;
const MOST_ALIKE = 3;
const unfolded = new Set();

const goneQuery = () =>
  `${new URLSearchParams({ search: searchWords().join(" "), limit: pageSize("gone"), offset: firstRow("gone") })}`;

// The row has the id already, so "terminate i-1 (small): idle for 5m" becomes "small: idle for 5m".
function whyItWent({ id, reason, summary }) {
  const start = `terminate ${id} (`;
  return reason.startsWith(start) ? reason.slice(start.length).replace("): ", ": ") : reason || summary;
}

// The loop pages and searches these itself, since there may be thousands.
function drawGone({ query, error, total, nodes }, now) {
  if (error) return fill("gone", empty(`Unknown: ${error}`));
  byId("gone").classList.toggle("stale", query !== goneQuery());
  const columns = [
    ["Node", "title", (node) => explainer(node.id)],
    ["Gone at", "number muted", (node) => clock(node.gone_at, now)],
    ["Why it went", "grow muted", whyItWent],
  ];
  const whenNone = searchWords().length ? "No gone node matches." : "No gone node is on record.";
  drawPager("gone", total);
  fill("gone", nodes.length ? table(columns, nodes, (node) => node.id) : empty(whenNone));
}

function eventLine(event, now, ...extras) {
  const message = element("span", event.warning ? "warn toned" : "", ...extras);
  return keyed(event.id, element("div", "event", element("time", "muted", clock(event.at, now)), message));
}

function withLink({ message, subject }) {
  const at = subject ? ` ${message} `.indexOf(` ${subject} `) : -1;
  return at < 0 ? prose(message) : [message.slice(0, at), explainer(subject), ...prose(message.slice(at + subject.length))];
}

// The events of a request have one kind, and differ in the word after its name: "asks", "was" or "expired".
const verbOf = ({ kind, subject, message }) => kind === "request" && message.slice(`request ${subject} `.length).split(" ")[0];

// A hundred nodes that go at once would hide every other event, so a run of like events is folded.
function folded(events, isCutShort) {
  const runs = [];
  for (const event of events) {
    const first = runs.at(-1)?.[0];
    const isAlike = first && ["kind", "reason", "warning"].every((key) => first[key] === event[key]);
    if (isAlike && verbOf(first) === verbOf(event) && first.at - event.at < 5) runs.at(-1).push(event);
    else runs.push([event]);
  }
  return runs.flatMap((run) => {
    if (run.length <= MOST_ALIKE || unfolded.has(`${run.at(-1).id}`)) return run;
    const count = `${isCutShort && run === runs.at(-1) ? "at least " : ""}${whole(run.length - 1)}`;
    return [{ ...run[0], more: button("name", `and ${count} more like it`, { unfold: run.at(-1).id }) }];
  });
}

function drawEvents(events, now) {
  if (events.error) return fill("events", empty(`Unknown: ${events.error}`));
  // A node's last event repeats the decisions that launched and ended it.
  const decisions = events.filter((event) => event.kind !== "gone");
  const newestFirst = matching((decisions.length ? decisions : events).toReversed(), (event) => event.message);
  const draw = (rows) => rows.map((event) => eventLine(event, now, ...withLink(event), event.more && ", ", event.more));
  drawList("events", folded(newestFirst, events.length === EVENTS_ASKED), draw, "Nothing has happened yet.");
}
