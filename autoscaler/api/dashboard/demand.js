// What is asked of the cluster: pending work and requests, each with its reason.

function entry(key, title, badges, reasons, remedy) {
  const head = element("div", "", element("span", "", ...title), element("span", "badges", ...badges));
  const lines = reasons.map((reason) => element("p", "muted", ...prose(reason)));
  return keyed(key, element("div", "entry", head, ...lines, remedy && element("p", "", ...prose(remedy))));
}

function waitingEntry({ kind, name, shape, count, stuck, reasons, remedy }) {
  const prefix = { demand: `${whole(count)} x `, gang: `gang ${name}: `, headroom: "headroom " }[kind];
  const lines = reasons.map((part) => (reasons.length > 1 ? `${whole(part.count)}: ${part.reason}` : part.reason));
  const state = stuck ? badge("bad", `${whole(stuck)} stuck`) : badge("", "waiting");
  return entry(`${kind} ${name}`, [prefix, explainer(name, shape)], [state], lines, remedy);
}

function requestEntry(request) {
  const { name, source, asks_for: bundles, stuck, reason, remedy, expires_in_s: left } = request;
  const state = request.never_met_because ? "impossible" : request.state;
  const expiry = left === null ? "" : `; expires in ${duration(left)}`;
  const badges = [badge({ met: "good", impossible: "bad" }[state] ?? "", state), stuck && badge("bad", "stuck")];
  return entry(`${source} ${name}`, [explainer(name), `\u2002${bundles}`], badges, [reason + expiry], remedy);
}

function drawDemand({ waiting, requests, engine, demand_is_known: isKnown }) {
  const none = engine ? "No work is waiting in the engine." : "There is no engine, so only requests are demand.";
  const whenNone = isKnown ? none : "Unknown.";
  drawList("waiting", matching(waiting, (each) => each.name), (rows) => rows.map(waitingEntry), whenNone);
  const urgentFirst = requests.toSorted((a, b) => b.stuck - a.stuck || (a.state === "met") - (b.state === "met"));
  drawList("requests", matching(urgentFirst, (each) => each.name), (rows) => rows.map(requestEntry), "There are no requests.");
}
