// Keeps the page up to date, and says so when it cannot.

const REFRESH_MS = 2000;
const OLD_AFTER_MS = 20000;

let latest = null; // the loop's last answers, and when they came
let refreshes = 0;
let nextRefresh = null;

// The browser's clock may differ from the loop's.
const loopTime = () => latest.status.now + (Date.now() - latest.receivedAt) / 1000;
const ageOf = (at) => `What you see is from ${clock(at, loopTime())}, ${duration(loopTime() - at)} ago.`;

function draw() {
  if (!latest) return;
  const { status, events, gone } = latest;
  const main = document.querySelector("main");
  main.hidden = false;
  main.classList.toggle("searching", searchWords().length > 0);
  for (const drawPart of [drawSummary, drawDemand, drawTypes, drawPlaces, drawSavings, drawNodes]) drawPart(status);
  drawGone(gone, status.now);
  drawEvents(events, status.now);
  drawChart();
}

function drawChart() {
  if (!latest) return;
  if (!latest.spending.error) return drawCost(latest.spending, latest.status.max_hourly_cost);
  fill("cost");
  fill("cost-reading", `Unknown: ${latest.spending.error}`);
}

// With no `trouble`, the page is current.
function showTrouble(state, trouble) {
  drawHealth(state, latest?.status.cluster_name);
  byId("unreachable").hidden = !trouble;
  fill("unreachable", ...(trouble ? prose(listed([trouble, latest && ageOf(latest.status.ticked_at)], " ")) : []));
  document.querySelector("main").classList.toggle("stale", Boolean(trouble));
}

async function askGone() {
  const query = goneQuery();
  return { ...(await ask(`v1/gone?${query}`)), query };
}

async function refreshGone() {
  const gone = await askGone();
  await released;
  if (latest && gone.query === goneQuery()) drawGone((latest.gone = gone), latest.status.now);
}

async function refresh() {
  const [turn, startedAt] = [++refreshes, Date.now()];
  clearTimeout(nextRefresh);
  // After a hidden tab or a sleeping laptop.
  if (latest && startedAt - latest.receivedAt > OLD_AFTER_MS && byId("unreachable").hidden) {
    showTrouble("connecting", "Asking the loop.");
    markOutOfDate("Asking the loop.");
  }
  const range = byId("range").value;
  // Only the status is needed: events and gone nodes come from the disk, and the rest matters most when that fails.
  const [status, spending, events, gone] = await Promise.all([
    ask("v1/status"), ask(`v1/spending${range && `?seconds=${range}`}`), ask(`v1/events?limit=${EVENTS_ASKED}`), askGone(),
  ]);
  await released;
  if (turn !== refreshes) return;
  // The loop shares a processor with its API, so a large fleet is asked about less often, and a hidden tab asks nothing.
  nextRefresh = setTimeout(() => document.hidden || refresh(), REFRESH_MS + (latest?.status.nodes.length ?? 0) / 2);
  if (status.error) {
    showTrouble("unreachable", `${status.error} Its nodes may still be running. This page keeps trying.`);
    markOutOfDate(status.error);
    return;
  }
  latest = { status, spending, events, gone, receivedAt: Date.now() };
  showTrouble(status.headline.state, status.stale && "The loop has stalled.");
  draw();
  refreshExplanation();
}

addEventListener("click", ({ target }) => {
  const pressed = target.closest("button");
  const { explain, list, step, unfold } = pressed?.dataset ?? {};
  if (explain) openExplanation(explain);
  if (list && pressed.ariaDisabled !== "true") pages.set(list, pages.get(list) + Number(step));
  if (unfold) unfolded.add(unfold);
  if (list || unfold) draw();
  if (list === "gone") refreshGone();
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search") || explained) return;
  event.preventDefault();
  byId("search").focus();
});

// The name that has the search text in it, if the page shows just one.
function onlyMatch() {
  const names = new Set([...document.querySelectorAll("main [data-explain]")].map((each) => each.dataset.explain));
  const matches = [...names].filter((name) => name.toLowerCase().includes(searchWords().join(" ")));
  return matches.length === 1 ? matches[0] : null;
}

byId("search").oninput = () => {
  pages.clear();
  draw();
  scrollTo(0, 0);
  refreshGone();
};
byId("search").onkeydown = (event) => {
  if (event.key !== "Enter" || !latest || !searchWords().length) return;
  // Otherwise the same key goes on to press the dialog's Close.
  event.preventDefault();
  openExplanation(event.target.value, onlyMatch());
};
byId("order").onchange = () => (pages.delete("nodes"), draw());
byId("range").onchange = refresh;
NARROW.onchange = () => (pages.clear(), draw(), refreshGone());
document.onvisibilitychange = () => document.hidden || refresh();
addEventListener("resize", drawChart);
watchChart(drawChart);
refresh();
