// Dollars an hour over time, as steps. Time in which no loop ran is a band, with no line through it.

const LEAST_SPAN = 60;
const MARGIN = { top: 10, right: 4, bottom: 22 };
const CURSOR_STEPS = 48;

let cursor = null; // how far across the chart it is being read, from 0 to 1
let plotArea = { left: 0, right: 1 };

function figure(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

// Up to five round values from zero, of which the last is at or above `most`.
function roundSteps(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 2.5, 5, 10].find((factor) => factor * unit * 4 >= most * 0.999999);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => +(index * step).toPrecision(6));
}

const onDemandCost = (span) => span.hourly_cost + span.hourly_spot_saving;

// Spans that touch are joined, and the pen is lifted between the others.
function stepLine(spans, x, y, valueOf) {
  const step = (span, index) => (spans[index - 1]?.end === span.start ? "V" : `M${x(span.start)},`) + y(valueOf(span));
  return spans.map((span, index) => `${step(span, index)}H${x(span.end)}`).join("");
}

function drawCost(spending, limit) {
  const { clientWidth: width, clientHeight: height } = byId("cost");
  if (!width) return;
  const { now, spans, unknown } = spending;
  const start = Math.min(spending.start, now - LEAST_SPAN);
  const peak = Math.max(0, ...spans.map((span) => Math.max(span.hourly_cost, onDemandCost(span))));
  // A limit far above the cost would flatten the curve.
  const showsLimit = limit > 0 && limit <= 2 * peak;
  const steps = roundSteps(Math.max(peak, showsLimit ? limit : 0) || 1);
  const labels = steps.map((step) => dollars(step, steps.every(Number.isInteger) ? 0 : 4));
  const left = 12 + 7 * Math.max(...labels.map((label) => label.length));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  plotArea = { left, right };
  const x = (at) => +(left + ((at - start) / (now - start)) * (right - left)).toFixed(1);
  const y = (cost) => +(bottom - (cost / steps.at(-1)) * (bottom - MARGIN.top)).toFixed(1);
  const rule = (cost, kind) => figure("line", { class: kind, x1: left, x2: right, y1: y(cost), y2: y(cost) });
  const text = (words, x, y, anchor) => figure("text", { x, y, "text-anchor": anchor }, words);
  const moment = (at) => clock(at, now, now - start < 600);
  const band = ([from, to]) => [
    figure("path", { class: "unknown", d: `M${x(from)},${bottom}V${MARGIN.top}h${Math.max(2, x(to) - x(from))}V${bottom}Z` }),
    x(to) - x(from) > 46 && text("unknown", (x(from) + x(to)) / 2, bottom - 8, "middle"),
  ];
  const area = spans.map((span) => `M${x(span.start)},${bottom}V${y(span.hourly_cost)}H${x(span.end)}V${bottom}Z`);
  const readAt = cursor === null ? null : start + cursor * (now - start);
  fill("cost", figure(
    "svg",
    {},
    ...steps.flatMap((step, index) => [rule(step, "rule"), text(labels[index], left - 8, y(step) + 4, "end")]),
    ...unknown.flatMap(band),
    figure("path", { class: "area", d: area.join("") }),
    spending.spot_saved !== 0 && figure("path", { class: "on-demand", d: stepLine(spans, x, y, onDemandCost) }),
    figure("path", { class: "curve", d: stepLine(spans, x, y, (span) => span.hourly_cost) }),
    ...(showsLimit ? [rule(limit, "limit"), text("limit", left + 4, y(limit) + 13, "start")] : []),
    readAt !== null && figure("line", { class: "cursor", x1: x(readAt), x2: x(readAt), y1: MARGIN.top, y2: bottom }),
    text(moment(start), left, height - 4, "start"),
    text(moment((start + now) / 2), (left + right) / 2, height - 4, "middle"),
    text("now", right, height - 4, "end"),
  ));
  fill("cost-reading", readAt === null ? totalOf(spending) : `${moment(readAt)}: ${readingOf(spending, readAt)}`);
}

function totalOf({ start, now, spent, spot_saved: saved, unknown, spans }) {
  const missing = sum(unknown, ([from, to]) => to - from);
  const caveat = spans.some((span) => span.is_estimate) ? ", partly at estimated prices" : "";
  return listed([
    `About ${dollars(spent)} in the last ${duration(now - start)}${caveat}.`,
    unknown.length && `That leaves out ${duration(missing)} with no record (grey).`,
    saved && `At on-demand prices (dotted): ${dollars(spent + saved)}.`,
  ], " ");
}

function readingOf({ spans, unknown }, at) {
  const span = spans.findLast((each) => each.start <= at);
  if (!span || unknown.some(([from, to]) => from < at && at <= to)) return "unknown, as no loop recorded it";
  const onDemand = span.hourly_spot_saving && `${hourly(onDemandCost(span))} at on-demand prices`;
  return listed([hourly(span.hourly_cost, span.is_estimate), onDemand]);
}

function watchChart(redraw) {
  const chart = byId("cost");
  const moveTo = (share) => ((cursor = share === null ? null : Math.max(0, Math.min(1, share))), redraw());
  chart.onpointermove = ({ clientX }) =>
    moveTo((clientX - chart.getBoundingClientRect().left - plotArea.left) / (plotArea.right - plotArea.left));
  chart.onpointerleave = chart.onblur = () => moveTo(null);
  chart.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) moveTo((cursor ?? 1) + step / CURSOR_STEPS);
  };
}
