// The controls, and the text that follows the query. Users' text only ever goes in as text nodes.

const MOST_K = 50;
const CURVE_ROWS = 1000;
const SLICE = 12; // milliseconds of background work between frames

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const layers = { rows: document.createElement("canvas"), regions: document.createElement("canvas") };
const colour = colouring(data);
let view, frame, query, curve, painting;

const settings = () => ({ k: Number(byId("k").value), weighting: byId("weights").value });
const percent = (share) => `${Math.round(100 * share)}%`;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function labelled(target) {
  const swatch = element("span", "swatch", SHAPES[data.classes ? target % SHAPES.length : 0][0]);
  swatch.style.color = colour(target);
  return element("span", "", swatch, data.classes ? data.classes[target] : formatted(target, 5));
}

function neighboursOf([x, y], k) {
  return nearest(view.space, x / view.units[0], y / view.units[1], k);
}

function predictAt(place, { k, weighting }) {
  return vote(neighboursOf(place, k), weighting, data).prediction;
}

/** Work out the rows and the space, after a change of columns, scaling or metric. */
function chooseView() {
  const columns = [data.columns[byId("across").value], data.columns[byId("up").value]];
  const rows = [...data.targets.keys()].filter((row) => columns.every(({ values }) => values[row] !== null));
  const shown = columns.map(({ values }) => rows.map((row) => values[row]));
  const means = shown.map((values) => values.reduce((sum, v) => sum + v, 0) / (rows.length || 1));
  const units = shown.map((values, axis) => {
    const variance = values.reduce((sum, v) => sum + (v - means[axis]) ** 2, 0) / rows.length;
    return (byId("scaled").checked && Math.sqrt(variance)) || 1;
  });
  const limits = shown.map((values) => {
    const [low, high] = rows.length ? extent(values) : [0, 1];
    const margin = 0.06 * (high - low || Math.abs(high) || 1);
    return data.teaching ? [0, 7] : [low - margin, high + margin];
  });
  const [xs, ys] = columns.map(({ values }, axis) => values.map((value) => value / units[axis]));
  const p = Number(byId("metric").value === "p" ? byId("p").value : byId("metric").value);
  if (columns.some((column, axis) => column !== view?.columns[axis])) query = data.teaching ? [4, 4.5] : means;
  view = { data, columns, rows, units, limits, colour, space: { tree: buildTree(rows, xs, ys), xs, ys, length: lengthFor(p) } };

  byId("power").hidden = byId("metric").value !== "p";
  byId("p-shown").value = p;
  byId("k").max = Math.max(Math.min(MOST_K, rows.length - 1), 1);
  const [sampled, lacking] = [data.total > data.targets.length, data.targets.length - rows.length];
  byId("sample").textContent =
    (sampled ? `It shows a random sample of ${formatted(data.targets.length)} of the ${formatted(data.total)} rows. ` : "") +
    (lacking ? `${formatted(lacking)} rows lack one of these columns, and are not shown.` : "");
  chooseVotes();
  resize();
}

function chooseVotes() {
  const every = Math.ceil(view.rows.length / CURVE_ROWS);
  const rows = view.rows.filter((_, at) => at % every === 0);
  curve = rows.length > 1 ? leaveOneOut(view.space, rows, Number(byId("k").max), settings().weighting, data) : [];
}

function resize() {
  view.size = byId("map").clientWidth || view.size || 600;
  frame = frameFor([view.size, view.size], view.limits);
  drawRows(layers.rows, view, frame);
  chooseK();
}

function chooseK() {
  const chosen = settings();
  const show = data.classes ? percent : formatted;
  const score = `${data.classes ? "accuracy" : "RMSE"}: ${curve.length ? show(curve[chosen.k - 1]) : "none"}`;
  byId("k-shown").value = chosen.k;
  byId("curve-title").textContent = `Leave-one-out ${score}${view.rows.length > CURVE_ROWS ? " (sample)" : ""}`;
  drawCurve(byId("curve"), curve, chosen.k, show);
  const next = document.createElement("canvas");
  const cells = view.rows.length > 2000 ? 120 : 220;
  paint((painting = drawRegions(next, view, frame, (place) => predictAt(place, chosen), cells)), next);
  showQuery();
}

/** Paint the regions a slice at a time, so that dragging never waits. A newer job ends this one. */
function paint(job, canvas) {
  if (job !== painting) return;
  byId("map").ariaBusy = "true";
  for (const until = performance.now() + SLICE; performance.now() < until; ) {
    if (!view.rows.length || job.next().done) {
      layers.regions = canvas;
      byId("map").ariaBusy = "false";
      return showQuery();
    }
  }
  setTimeout(paint, 0, job, canvas);
}

function showQuery() {
  const { k, weighting } = settings();
  const found = neighboursOf(query, k);
  const result = vote(found, weighting, data);
  drawMap(byId("map"), layers, view, frame, query, found);
  byId("position").textContent = `At ${view.columns.map(({ name }, axis) => `${name} = ${formatted(query[axis], 5)}`).join(", ")}`;
  byId("position").dataset.query = JSON.stringify(query);
  byId("prediction").replaceChildren(...(found.length ? ["Predicts ", labelled(result.prediction)] : ["No row has both columns"]));
  showTally(result, k, weighting);
  byId("neighbours").replaceChildren(
    ...found.map(({ row, distance }, at) => {
      const cells = [at + 1, data.labels[row], labelled(data.targets[row]), formatted(distance, data.teaching ? 2 : 3), percent(result.shares[at])];
      return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
    }),
  );
  if (data.teaching) showChallenge(k, result.prediction, predictAt(query, { k: 1, weighting }));
}

function showTally({ votes, total }, k, weighting) {
  if (!votes) {
    const [low, high] = extent(data.targets);
    const ramp = element("span", "bar");
    ramp.style.background = `linear-gradient(to right, ${RAMP.map((rgb) => `rgb(${rgb})`)})`;
    return byId("tally").replaceChildren(element("span", "", formatted(low)), ramp, element("span", "", formatted(high)));
  }
  const listed = data.classes.length <= COLOURS.length ? [...data.classes.keys()] : [...votes.keys()];
  byId("tally").replaceChildren(
    ...listed.flatMap((label) => {
      const [bar, weight] = [element("span", "bar"), votes.get(label) ?? 0];
      Object.assign(bar.style, { width: percent(weight / total || 0), background: colour(label) });
      return [labelled(label), bar, element("span", "", weighting === "uniform" ? `${weight} of ${k}` : percent(weight / total || 0))];
    }),
  );
}

function showChallenge(k, prediction, nearestSays) {
  const solved = prediction !== nearestSays;
  byId("challenge").className = solved ? "whole solved" : "whole";
  byId("challenge").textContent = solved
    ? `You found one: k = ${k} says ${data.classes[prediction]}, but k = 1 says ${data.classes[nearestSays]}. A single stray row is outvoted by those around it.`
    : `With k = 1, the query copies its nearest row and says ${data.classes[nearestSays]}. Can you find a k that disagrees?`;
}

function moveQuery(place) {
  query = place.map((value, axis) => Math.min(Math.max(value, view.limits[axis][0]), view.limits[axis][1]));
  showQuery();
}

for (const [at, id] of ["across", "up"].entries()) {
  byId(id).append(...data.columns.map(({ name }, place) => new Option(name, place)));
  byId(id).value = Math.min(at, data.columns.length - 1);
}
if (data.teaching) [byId("k").value, byId("scaled").checked, byId("challenge").hidden] = [1, false, false];
for (const id of ["across", "up", "scaled", "metric", "p"]) byId(id).oninput = chooseView;
byId("k").oninput = chooseK;
byId("weights").oninput = () => {
  chooseVotes();
  chooseK();
};
byId("map").onpointerdown = (event) => {
  byId("map").setPointerCapture(event.pointerId);
  moveQuery(frame.valueAt(event.offsetX, event.offsetY));
};
byId("map").onpointermove = (event) => {
  if (byId("map").hasPointerCapture(event.pointerId)) moveQuery(frame.valueAt(event.offsetX, event.offsetY));
};
byId("map").onkeydown = (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
  if (!step) return;
  event.preventDefault();
  const share = event.shiftKey ? 0.05 : 0.01;
  moveQuery(query.map((value, axis) => value + step[axis] * share * (view.limits[axis][1] - view.limits[axis][0])));
};
for (const tab of document.querySelectorAll("[role=tab]")) {
  tab.onclick = () => {
    for (const each of document.querySelectorAll("[role=tab]")) {
      each.ariaSelected = String(each === tab);
      byId(each.getAttribute("aria-controls")).hidden = each !== tab;
    }
  };
}
chooseView();
new ResizeObserver(() => byId("map").clientWidth && byId("map").clientWidth !== view.size && requestAnimationFrame(resize)).observe(byId("picture"));
