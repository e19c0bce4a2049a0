// Dollars an hour over time, as steps: the cost holds from one change to the next.

const LEAST_SPAN = 60;
const MARGIN = { top: 10, right: 4, bottom: 22 };

function figure(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Up to five round values from zero, of which the last is at or above `most`.
function roundSteps(most) {
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 2.5, 5, 10].find((factor) => factor * unit * 4 >= most * 0.999999);
  return Array.from({ length: Math.ceil(most / step - 1e-9) + 1 }, (_, index) => +(index * step).toPrecision(6));
}

function drawCost(history, status) {
  const { clientWidth: width, clientHeight: height } = byId("cost");
  const { now, max_hourly_cost: limit } = status;
  const points = history.length ? history : [[now, status.hourly_cost]];
  const start = Math.min(points[0][0], now - LEAST_SPAN);
  const peak = Math.max(...points.map(([, cost]) => cost));
  // A limit far above the cost would flatten the curve.
  const showsLimit = limit > 0 && limit <= 2 * peak;
  const steps = roundSteps(Math.max(peak, showsLimit ? limit : 0) || 1);
  const labels = steps.map((step) => (steps.every(Number.isInteger) ? `$${whole(step)}` : dollars(step)));
  const left = 12 + 7 * Math.max(...labels.map((label) => label.length));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (at) => left + ((at - start) / (now - start)) * (right - left);
  const y = (cost) => bottom - (cost / steps.at(-1)) * (bottom - MARGIN.top);
  const rule = (cost, kind) => figure("line", { class: kind, x1: left, x2: right, y1: y(cost), y2: y(cost) });
  const text = (words, x, y, anchor) => figure("text", { x, y, "text-anchor": anchor }, words);
  const moment = (at) => clock(at, now, now - start < 600);
  const turns = points.map(([at, cost]) => `H${x(at).toFixed(1)}V${y(cost).toFixed(1)}`);
  const curve = `M${x(points[0][0])},${y(points[0][1])}${turns.join("")}H${right}`;
  const chart = figure(
    "svg",
    { role: "img", "aria-label": `Dollars an hour over time, now ${dollars(status.hourly_cost)}` },
    ...steps.flatMap((step, index) => [rule(step, "rule"), text(labels[index], left - 8, y(step) + 4, "end")]),
    figure("path", { class: "area", d: `${curve}V${bottom}H${x(points[0][0])}Z` }),
    figure("path", { class: "curve", d: curve }),
    ...(showsLimit ? [rule(limit, "limit"), text("limit", left + 4, y(limit) + 13, "start")] : []),
    text(moment(start), left, height - 4, "start"),
    text(moment((start + now) / 2), (left + right) / 2, height - 4, "middle"),
    text("now", right, height - 4, "end"),
  );
  const spent = sum([...points.keys()], (i) => points[i][1] * ((points[i + 1]?.[0] ?? now) - points[i][0])) / 3600;
  const total = `about ${dollars(Math.round(spent * 100) / 100)} in the last ${duration(now - points[0][0])}`;
  const read = (words) => (byId("cost-reading").textContent = words);
  chart.onpointermove = ({ clientX }) => {
    const share = (clientX - chart.getBoundingClientRect().left - left) / (right - left);
    const at = start + Math.min(1, share) * (now - start);
    const point = points.findLast(([from]) => from <= at);
    read(point ? `${dollars(point[1])}/h at ${moment(at)}` : total);
  };
  chart.onpointerleave = () => read(total);
  read(total);
  byId("cost").replaceChildren(chart);
}
