// The nodes: by type, by place, and one by one.

const STATES = ["ready", "booting", "requested", "draining", "terminating"];
const TAGS = ["queued", "leaving", "protected"];
const MARKETS = ["spot", "on-demand", "prepaid"];
const MOST_BARS = 32;

const isSettled = (node) => node.state === "ready" && !node.leaving;
const priceOf = (node) => (node.billed ? node.price : 0);
const ORDERS = {
  changing: (a, b) => isSettled(a) - isSettled(b),
  emptiest: (a, b) => isSettled(b) - isSettled(a) || a.fullness - b.fullness,
  price: (a, b) => priceOf(b) - priceOf(a),
  oldest: (a, b) => b.age_s - a.age_s,
};

const stateLabel = (state, label = state) => keyed(state, element("span", `state ${state}`, label));
const stateCounts = ({ states }) =>
  STATES.filter((state) => states[state]).flatMap((state) => [stateLabel(state, `${whole(states[state])} ${state}`), " "]);
const tagsOf = (node) => (["draining", "terminating"].includes(node.state) ? [] : TAGS.filter((tag) => node[tag]));
const marketOf = (node) => (node.prepaid ? "prepaid" : node.market);
const costOf = (group) => hourly(group.hourly_cost, group.price_is_estimate);

// One bar a node, as high as it is full. Of a large group, nodes at even steps stand for the rest.
function bars(nodes) {
  const sorted = nodes.toSorted((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || b.fullness - a.fullness);
  const count = Math.min(sorted.length, MOST_BARS);
  const shown = Array.from({ length: count }, (_, index) => sorted[Math.floor(((index + 0.5) * sorted.length) / count)]);
  const drawn = element("div", "bars", ...shown.map((node) => filled(`bar ${node.state}`, node.fullness)));
  return Object.assign(drawn, { ariaHidden: true });
}

function drawTypes({ types, nodes, use, use_is_known: isKnown }) {
  const groups = new Map(types.map((kind) => [kind.name, []]));
  for (const node of nodes) groups.get(node.type).push(node);
  const share = (name) => [name, "number optional muted", (kind) => name in kind.use && percent(kind.use[name])];
  const fullness = [["How full", "optional", (kind) => bars(groups.get(kind.name))], ...Object.keys(use).map(share)];
  const columns = [
    ["Type", "title", (kind) => explainer(kind.name)],
    ["Nodes", "grow", stateCounts],
    ...(isKnown ? fullness : []),
    ["Cost", "number", costOf],
  ];
  const draw = (rows) => table(columns, rows, (kind) => kind.name);
  drawList("fleet", matching(types, (kind) => kind.name), draw, "No nodes are up.");
}

// Only the largest, so that advice never pushes the nodes off the screen.
function drawSavings({ savings: [saving] }) {
  const amount = saving && element("strong", "", `Could save ${hourly(saving.hourly_saving)}: `);
  fill("savings", saving && element("p", "advice", amount, saving.description));
}

function drawPlaces(status) {
  const { places, head, providers } = status;
  const nameOf = (place) => listed([place.provider, place.zone, marketOf(place)], " · ");
  const columns = [
    ["Provider, zone and market", "title", (place) => element("div", "", nameOf(place))],
    ["Nodes", "grow", stateCounts],
    ["Cost", "number", costOf],
  ];
  drawList("places", places, (rows) => table(columns, rows, nameOf));
  const names = Object.entries(providers).map(([name, kind]) => (!name || name === kind ? kind : `${name} (${kind})`));
  const details = Object.entries(status.engine_details).map((pair) => pair.join(" "));
  const headPrice = head?.hourly_cost ? hourly(head.hourly_cost) : "price unknown";
  const facts = [
    head && ["Head", explainer(head.id), ` ${head.type}, ${head.state}, ${headPrice}`],
    [names.length > 1 ? "Providers" : "Provider", listed(names) || "none"],
    ["Engine", listed([status.engine ?? "none", ...details])],
    status.other_nodes > 0 && ["Other nodes", `${whole(status.other_nodes)} in the engine that this loop did not launch`],
  ];
  fill("setup", factList(facts.filter(Boolean)));
}

// Each fact is [label, ...content].
const factList = (facts) =>
  element("dl", "facts", ...facts.flatMap(([label, ...content]) => [element("dt", "", label), element("dd", "", ...content)]));

// A word for a state or a market finds just those nodes, and not each reason that has the word in it.
function hasWord(node, word) {
  if ([...STATES, ...TAGS, ...MARKETS].includes(word)) return [node.state, marketOf(node), ...tagsOf(node)].includes(word);
  const parts = [node.id, node.type, node.state, ...tagsOf(node), node.provider, node.zone, marketOf(node), node.why_up];
  return parts.join(" ").toLowerCase().includes(word);
}

function drawNodes({ nodes, providers, use_is_known: isKnown }) {
  const words = searchWords();
  const isNamed = (node) => node.id.toLowerCase() === words[0];
  const found = nodes.filter((node) => words.every((word) => hasWord(node, word)));
  found.sort((a, b) => isNamed(b) - isNamed(a) || ORDERS[byId("order").value](a, b));
  const hasSeveral = Object.keys(providers).length > 1;
  const where = (node) => listed([hasSeveral && node.provider, node.zone, marketOf(node)], " · ");
  const meter = (node) => (isKnown ? [percent(node.fullness), filled("meter", node.fullness)] : "unknown");
  const columns = [
    ["Node", "title", (node) => explainer(node.id)],
    ["State", "tight", (node) => [stateLabel(node.state), ...tagsOf(node).flatMap((tag) => [" ", badge("", tag)])]],
    ["Type", "title", (node) => element("div", "", node.type)],
    ["Where", "title muted", (node) => element("div", "", where(node))],
    ["Full", "number", (node) => node.state === "ready" && meter(node)],
    ["Cost", "number cost", (node) => (node.billed ? hourly(node.price, node.price_is_estimate) : "none yet")],
    ["Age", "number optional", (node) => duration(node.age_s)],
    ["Why it is up", "grow muted", (node) => prose(node.why_up)],
  ];
  const whenNone = words.length ? "No node that is up matches." : "No nodes are up.";
  drawList("nodes", found, (rows) => table(columns, rows, (node) => node.id), whenNone);
}
