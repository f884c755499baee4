"use strict";
// Exact neighbours in two dimensions, by (distance, row), and their vote: as in Python.

const LEAF = 16;

/** Return the length of a step, under Minkowski's power p. */
function lengthFor(p) {
  if (p === 1) return (dx, dy) => Math.abs(dx) + Math.abs(dy);
  if (p === 2) return (dx, dy) => Math.sqrt(dx * dx + dy * dy);
  return (dx, dy) => (Math.abs(dx) ** p + Math.abs(dy) ** p) ** (1 / p);
}

/** Build a kd-tree of tight boxes over some rows. Each node knows its lowest row. */
function buildTree(rows, xs, ys) {
  const node = { left: Infinity, right: -Infinity, bottom: Infinity, top: -Infinity, first: Infinity };
  for (const row of rows) {
    node.left = Math.min(node.left, xs[row]);
    node.right = Math.max(node.right, xs[row]);
    node.bottom = Math.min(node.bottom, ys[row]);
    node.top = Math.max(node.top, ys[row]);
    node.first = Math.min(node.first, row);
  }
  if (rows.length <= LEAF) return Object.assign(node, { rows });
  const axis = node.right - node.left >= node.top - node.bottom ? xs : ys;
  const sorted = rows.slice().sort((one, other) => axis[one] - axis[other] || one - other);
  const halves = [sorted.slice(0, rows.length >> 1), sorted.slice(rows.length >> 1)];
  return Object.assign(node, { children: halves.map((half) => buildTree(half, xs, ys)) });
}

function precedes(distance, row, otherDistance, otherRow) {
  return distance < otherDistance || (distance === otherDistance && row < otherRow);
}

/** Return the k nearest rows to (x, y), as {row, distance}, but none that is `heldOut`. */
function nearest({ tree, xs, ys, length }, x, y, k, heldOut = () => false) {
  const found = [];
  const beats = (distance, row, place) =>
    place >= found.length || precedes(distance, row, found[place].distance, found[place].row);
  const gap = (node) =>
    length(Math.max(node.left - x, x - node.right, 0), Math.max(node.bottom - y, y - node.top, 0));

  function visit(node, bound) {
    if (!beats(bound, node.first, k - 1)) return;
    if (node.children) {
      const [one, other] = node.children;
      const [near, far] = [gap(one), gap(other)];
      const swapped = precedes(far, other.first, near, one.first);
      visit(swapped ? other : one, swapped ? far : near);
      visit(swapped ? one : other, swapped ? near : far);
      return;
    }
    for (const row of node.rows) {
      const distance = length(xs[row] - x, ys[row] - y);
      if (heldOut(row) || !beats(distance, row, k - 1)) continue;
      let place = Math.min(found.length, k - 1);
      for (; place > 0 && beats(distance, row, place - 1); place--) found[place] = found[place - 1];
      found[place] = { row, distance };
    }
  }
  visit(tree, 0);
  return found;
}

/** Return each neighbour's share, each class's, and the prediction. Exact matches vote alone. */
function vote(found, weighting, { targets, classes }) {
  const matched = found.length > 0 && found[0].distance === 0;
  const weights = found.map(({ distance }) => {
    if (weighting === "uniform") return 1;
    return matched ? Number(distance === 0) : 1 / distance;
  });
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  const shares = weights.map((weight) => weight / total);
  if (!classes) {
    return { shares, prediction: found.reduce((sum, { row }, at) => sum + shares[at] * targets[row], 0) };
  }
  const votes = new Map();
  found.forEach(({ row }, at) => votes.set(targets[row], (votes.get(targets[row]) ?? 0) + weights[at]));
  const ranked = [...votes].sort((one, other) => other[1] - one[1] || one[0] - other[0]);
  return { shares, votes, total, prediction: ranked[0]?.[0] };
}

/**
 * Return the leave-one-out accuracy, or the root mean squared error, for each k up to `most`.
 * A row's copies, and the rest of its group, are left out with it.
 */
function leaveOneOut(space, rows, most, weighting, data) {
  const sums = new Array(most).fill(0);
  for (const own of rows) {
    const inGroup = (row) => data.groups[row] === data.groups[own];
    const found = nearest(space, space.xs[own], space.ys[own], most, inGroup);
    for (let k = 1; k <= most; k++) {
      const miss = vote(found.slice(0, k), weighting, data).prediction - data.targets[own];
      sums[k - 1] += data.classes ? Number(miss === 0) : miss * miss;
    }
  }
  return sums.map((sum) => (data.classes ? sum / rows.length : Math.sqrt(sum / rows.length)));
}
