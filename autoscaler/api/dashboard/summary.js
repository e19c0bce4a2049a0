// The top of the page: the headline, the problems and the main figures.

const TONES = { running: "good", failing: "bad", stuck: "bad", unreachable: "bad" };
const toneOf = (state) => TONES[state] ?? "warn";

function drawHealth(state, cluster) {
  byId("health").className = `badge ${toneOf(state)}`;
  fill("health", state);
  document.title = listed([state, cluster, "autoscaler"], " · ");
}

function drawSummary(status) {
  fill("cluster", status.cluster_name);
  fill("as-of", `last tick ${clock(status.ticked_at, status.now)}`);
  fill("headline", ...prose(status.headline.text));
  byId("summary").className = toneOf(status.headline.state);
  drawList("alerts", alertsOf(status), (rows) => rows.map(alertLine));
  const tiles = [costTile, nodesTile, useTile, stuckTile, spotTile].map((tileOf) => tileOf(status));
  fill("figures", ...tiles);
}

function alertsOf({ problems, failures, notes, messages }) {
  const alerts = problems.map((text) => ({ tone: "bad", label: "Problem", text }));
  for (const { type, reason, lines } of failures) {
    const told = alerts.findLast(({ text }) => text.endsWith(reason) && text.includes(` ${type} `));
    if (told) told.lines = lines;
    else alerts.push({ tone: "warn", label: "Failed", text: `the last ${type} node ${reason}`, lines });
  }
  const refusedFirst = new Set([...(messages["config-error"] ?? []), ...notes]);
  return [...alerts, ...[...refusedFirst].map((text) => ({ tone: "warn", label: "Note", text }))];
}

function alertLine({ tone, label, text, lines }) {
  const log = lines?.length > 0 && element("pre", "", ...prose(lines.join("\n")));
  return element("div", `alert ${tone}`, element("strong", "toned", `${label}: `), ...prose(text), log);
}

function tile(label, value, notes, tone = "") {
  const lines = notes.filter(Boolean).map((note) => element("dd", "muted", note));
  return keyed(label, element("div", "card", element("dt", "", label), element("dd", `figure ${tone}`, value), ...lines));
}

function costTile(status) {
  const { hourly_cost: cost, max_hourly_cost: limit, head } = status;
  const isEstimate = status.types.some((kind) => kind.price_is_estimate);
  return tile("Cost of the nodes", hourly(cost, isEstimate), [
    listed([`${isEstimate ? "~" : ""}${dollars(cost * 24, cost < 4 ? 2 : 0)} a day`, limit !== null && `limit ${hourly(limit)}`]),
    isEstimate && "~ some prices are estimates",
    head && `the head adds ${head.hourly_cost ? hourly(head.hourly_cost) : "an unknown amount"}`,
    status.ordered_hourly_cost > 0 && `nodes not started yet will add ${hourly(status.ordered_hourly_cost)}`,
    status.prepaid_hourly_cost > 0 && `prepaid nodes list at ${hourly(status.prepaid_hourly_cost)}`,
  ]);
}

function nodesTile({ nodes, max_workers: limit }) {
  const counts = (some) => listed(STATES.map((state) => [sum(some, (node) => node.state === state), state])
    .map(([count, state]) => count && `${whole(count)} ${state}`));
  const existing = nodes.filter((node) => node.billed);
  const queued = sum(nodes, (node) => node.queued);
  const requested = sum(nodes, (node) => node.state === "requested");
  const toCome = listed([requested && `${whole(requested)} requested`, queued && `${whole(queued)} queued`]);
  return tile("Nodes", whole(existing.length), [
    listed([counts(existing), limit !== null && `limit ${whole(limit)}`]),
    toCome && `not started yet: ${toCome}`,
  ]);
}

function useTile({ use, use_is_known: isKnown, engine }) {
  if (!isKnown) return tile("In use", "unknown", ["the engine is silent"], "warn toned");
  const [first, ...others] = Object.entries(use).map(([name, share]) => `${percent(share)} ${name}`);
  return tile(engine ? "In use" : "Held by requests", first ?? "–", [first ? listed(others) : "no node is ready"]);
}

function stuckTile({ stuck, waiting, requests, demand_is_known: isKnown }) {
  const total = sum(Object.values(stuck), (count) => count);
  const counted = (requests, bundles) => listed([requests && plural(requests, "request"), bundles && plural(bundles, "bundle")]);
  const coming = counted(
    sum(requests, (each) => each.state !== "met" && !each.stuck),
    sum(waiting, (each) => each.count - each.stuck),
  );
  const value = isKnown ? whole(total) : total ? `${whole(total)} or more` : "unknown";
  const notes = [counted(stuck.request, total - stuck.request), coming && `waiting, not stuck: ${coming}`];
  return tile("Stuck", value, notes, total ? "bad toned" : isKnown ? "" : "warn toned");
}

function spotTile({ spot, now }) {
  if (!spot.nodes && !spot.saved) return null;
  const isUnknown = spot.nodes > 0 && spot.unpriced_nodes === spot.nodes;
  return tile("Spot saves", isUnknown ? "unknown" : hourly(spot.hourly_saving), [
    "against on-demand prices",
    spot.saved !== 0 && `${dollars(spot.saved)} since ${clock(spot.since, now, false)}`,
    spot.unpriced_nodes > 0 && `not counted: ${plural(spot.unpriced_nodes, "node")} with a missing or estimated price`,
  ]);
}
