// Everything that is painted on a canvas. A `view` holds the columns, the space and the limits.

// Okabe and Ito's colours, and a ramp that rises in lightness: both safe for colour blindness.
const COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#B8A900", "#555555"];
const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [240, 215, 30]];
const SHAPES = [["●", 24, 0], ["▲", 3, 0], ["■", 4, 0.5], ["◆", 4, 0], ["▼", 3, 0.5]]; // sides, turn
const INK = "#1d232b";
const MARGIN = { left: 62, right: 10, top: 10, bottom: 42 };

function formatted(value, digits = 4) {
  const precision = Math.abs(value) >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString("en", precision);
}

/** Return a function from a class number, or a target's value, to its colour. */
function colouring({ classes, targets }) {
  if (classes) return (label) => COLOURS[label % COLOURS.length];
  const [low, high] = extent(targets);
  return (value) => {
    const place = Math.min(Math.max((value - low) / (high - low || 1), 0), 0.9999) * (RAMP.length - 1);
    const [from, to] = RAMP.slice(Math.floor(place));
    return `rgb(${from.map((part, at) => Math.round(part + (to[at] - part) * (place % 1)))})`;
  };
}

function extent(values) {
  return values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
}

function ticks([low, high], count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step + 0);
}

/** Size a canvas for the screen, and return a clean pen that counts in CSS pixels. */
function penFor(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  return pen;
}

/** Convert between the columns' units and pixels. */
function frameFor(size, [across, up], margin = MARGIN) {
  const [width, height] = [size[0] - margin.left - margin.right, size[1] - margin.top - margin.bottom];
  return {
    box: [margin.left, margin.top, width, height],
    x: (value) => margin.left + ((value - across[0]) / (across[1] - across[0])) * width,
    y: (value) => margin.top + ((up[1] - value) / (up[1] - up[0])) * height,
    valueAt: (x, y) => [
      across[0] + ((x - margin.left) / width) * (across[1] - across[0]),
      up[1] - ((y - margin.top) / height) * (up[1] - up[0]),
    ],
  };
}

function trace(pen, points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
}

function drawRow(pen, view, frame, row, radius) {
  const target = view.data.targets[row];
  const [, sides, turn] = SHAPES[view.data.classes ? target % SHAPES.length : 0];
  const [x, y] = [frame.x(view.columns[0].values[row]), frame.y(view.columns[1].values[row])];
  const angles = Array.from({ length: Math.min(sides, 4 * radius) }, (_, at) => at + turn);
  const reach = sides > 4 ? radius : 1.25 * radius;
  const turning = (2 * Math.PI) / angles.length;
  trace(pen, angles.map((at) => [x + reach * Math.sin(at * turning), y - reach * Math.cos(at * turning)]));
  pen.closePath();
  pen.fillStyle = view.colour(target);
  pen.fill();
  if (radius > 2) pen.stroke();
}

function dotRadius(view) {
  return Math.round(Math.min(Math.max((Math.min(view.size, 600) / 8) / Math.sqrt(view.rows.length), 2), 7));
}

/** Paint the rows and the axes, which stay as they are while the query moves. */
function drawRows(canvas, view, frame) {
  const pen = penFor(canvas, view.size, view.size);
  const [left, top, width, height] = frame.box;
  pen.strokeStyle = "white";
  for (const row of view.rows) drawRow(pen, view, frame, row, dotRadius(view));
  Object.assign(pen, { fillStyle: "#56606c", strokeStyle: "#c5cbd3", textAlign: "center" });
  pen.strokeRect(...frame.box);
  for (const tick of ticks(view.limits[0], width / 70)) pen.fillText(formatted(tick, 7), frame.x(tick), top + height + 16, 64);
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const tick of ticks(view.limits[1], height / 60)) pen.fillText(formatted(tick, 7), left - 6, frame.y(tick), 40);
  Object.assign(pen, { fillStyle: INK, textAlign: "center", font: "600 13px system-ui, sans-serif" });
  pen.fillText(view.columns[0].name, left + width / 2, view.size - 9, width);
  pen.rotate(-Math.PI / 2);
  pen.fillText(view.columns[1].name, -top - height / 2, 9, height);
}

/** Paint what is predicted where, one pixel to a cell. It yields after each line of cells. */
function* drawRegions(canvas, view, frame, predictAt, cells) {
  const [left, top, width, height] = frame.box;
  const pen = canvas.getContext("2d");
  canvas.width = canvas.height = cells;
  for (let down = 0; down < cells; down++) {
    for (let along = 0; along < cells; along++) {
      const place = frame.valueAt(left + ((along + 0.5) / cells) * width, top + ((down + 0.5) / cells) * height);
      pen.fillStyle = view.colour(predictAt(place));
      pen.fillRect(along, down, 1, 1);
    }
    yield;
  }
}

function drawMap(canvas, layers, view, frame, query, found) {
  const pen = penFor(canvas, view.size, view.size);
  const [x, y] = [frame.x(query[0]), frame.y(query[1])];
  pen.globalAlpha = view.data.classes ? 0.18 : 0.35;
  pen.drawImage(layers.regions, ...frame.box);
  pen.globalAlpha = 1;
  pen.drawImage(layers.rows, 0, 0, view.size, view.size);
  pen.beginPath();
  pen.rect(...frame.box);
  pen.clip();

  const rim = Array.from({ length: 181 }, (_, step) => {
    const [dx, dy] = [Math.cos((step * Math.PI) / 90), Math.sin((step * Math.PI) / 90)];
    const reach = (found.at(-1)?.distance ?? 0) / view.space.length(dx, dy);
    return [frame.x(query[0] + dx * reach * view.units[0]), frame.y(query[1] + dy * reach * view.units[1])];
  });
  Object.assign(pen, { strokeStyle: INK, fillStyle: "#ffffff66", lineWidth: 1.2 });
  trace(pen, rim);
  pen.fill();
  pen.setLineDash([5, 4]);
  pen.stroke();
  pen.setLineDash([]);
  for (const { row } of found) {
    trace(pen, [[x, y], [frame.x(view.columns[0].values[row]), frame.y(view.columns[1].values[row])]]);
    pen.stroke();
  }
  for (const { row } of found) drawRow(pen, view, frame, row, dotRadius(view) + 1);
  pen.beginPath();
  pen.arc(x, y, 9, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle: INK, strokeStyle: "white", lineWidth: 2 });
  pen.fill();
  pen.stroke();
  Object.assign(pen, { fillStyle: "white", textAlign: "center", textBaseline: "middle" });
  pen.fillText("?", x, y + 1);
}

function drawCurve(canvas, scores, k, show) {
  const size = [canvas.clientWidth, canvas.clientHeight];
  const pen = penFor(canvas, ...size);
  if (!scores.length) return;
  const [low, high] = extent(scores);
  const limits = [[1, Math.max(scores.length, 2)], [low, high > low ? high : low + 1]];
  const frame = frameFor(size, limits, { left: 48, right: 12, top: 10, bottom: 24 });
  Object.assign(pen, { strokeStyle: COLOURS[0], lineWidth: 2, lineJoin: "round", fillStyle: INK });
  trace(pen, scores.map((score, at) => [frame.x(at + 1), frame.y(score)]));
  pen.stroke();
  pen.beginPath();
  pen.arc(frame.x(k), frame.y(scores[k - 1]), 4.5, 0, 2 * Math.PI);
  pen.fill();
  Object.assign(pen, { fillStyle: "#56606c", textAlign: "center" });
  pen.fillText("k = 1", frame.x(1), size[1] - 2);
  for (const tick of ticks(limits[0], 5)) if (tick > 2 && tick % 1 === 0) pen.fillText(tick, frame.x(tick), size[1] - 2);
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const score of [low, high]) pen.fillText(show(score), 40, frame.y(score), 40);
}
