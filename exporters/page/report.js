// Traced text reaches the document only as text nodes. The page's policy refuses any other way.

const { texts, calls } = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const PAGE = 200; // list items added at a time
const COLOURS = 7; // the worst causes get one each, and the rest share grey
const FLAME_ROW = 22;
const FLAME_DEPTH = 60;
const view = { cause: null, words: [], calls, chosen: null, zoom: null };

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

function duration(ns) {
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [scale, unit] = units.find(([size]) => ns >= size * 0.9995) ?? [1, "ns"];
  const value = ns / scale;
  return `${value.toFixed(scale === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${unit}`;
}

const clock = (ms) => new Date(ms).toTimeString().slice(0, 8);
const moment = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
const extent = (values) => values.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);
const causeKey = (...parts) => JSON.stringify(parts);

const rowsOf = (call) =>
  call.rows.map(([name, kind, parent, time, normal, estimated, minor, notes, bars]) => (
    { name: texts[name], kind: texts[kind], parent, time, normal, estimated, minor, notes, bars }
  ));

// Causes

const colours = new Map();
const causeButtons = [...document.querySelectorAll(".cause")];

function setUpCauses() {
  let used = 0;
  for (const button of causeButtons) {
    const { trigger, function: name, kind } = button.dataset;
    const key = causeKey(trigger, name, kind);
    colours.set(key, `--c${kind === "unknown" ? COLOURS : Math.min(used++, COLOURS)}`);
    styled(button, { "--colour": `var(${colours.get(key)})` });
    const bar = button.querySelector("[data-share]");
    bar.style.width = `${bar.dataset.share * 100}%`;
    button.addEventListener("click", () => {
      view.cause = view.cause === key ? null : key;
      for (const each of causeButtons) each.ariaPressed = each === button && view.cause !== null;
      filter();
    });
  }
  for (const call of calls) {
    call.key = causeKey(texts[call.trigger], texts[call.function], texts[call.kind]);
    call.colour = colours.get(call.key) ?? `--c${COLOURS}`;
  }
}

function matches(call) {
  if (view.cause && call.key !== view.cause) return false;
  if (!view.words.length) return true;
  call.text ??= [call.id, call.title, texts[call.trigger], texts[call.kind], call.cause[0], ...call.facts]
    .concat(call.cautions, rowsOf(call).flatMap((row) => [row.name, row.notes]))
    .join("\n").toLowerCase();
  return view.words.every((word) => call.text.includes(word));
}

function filter() {
  view.words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  view.calls = calls.filter(matches);
  view.zoom = null;
  const [shown, all] = [view.calls, calls].map((each) => each.length.toLocaleString("en"));
  $("count").textContent = `${shown === all ? all : `${shown} of ${all}`}, slowest first`;
  $("list").replaceChildren();
  growList(PAGE);
  drawFlames();
  choose(view.calls.includes(view.chosen) ? view.chosen : view.calls[0]);
}

// Latency over time

const [firstStart, lastStart] = extent(calls.map((call) => call.start));
const [fastest, slowest] = extent(calls.map((call) => Math.max(1, call.duration)));
let placeOf;

function latencyTicks(low, high) {
  const decades = Math.log10(high / low);
  const steps = decades > 3 ? [1] : decades > 0.8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const all = Array.from({ length: 16 }, (_, power) => steps.map((step) => step * 10 ** power));
  return all.flat().filter((tick) => tick >= low && tick <= high);
}

function drawLatency() {
  const canvas = $("latency");
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const ink = (name) => (pen.fillStyle = pen.strokeStyle = style.getPropertyValue(name));
  const [left, right, top, bottom] = [56, width - 8, 8, height - 24];
  const [low, high, length] = [fastest / 1.35, slowest * 1.35, lastStart - firstStart];
  const x = (start) => left + 8 + (right - left - 16) * (length ? (start - firstStart) / length : 0.5);
  const y = (ns) => bottom - ((bottom - top) * Math.log(Math.max(1, ns) / low)) / Math.log(high / low);
  placeOf = (call) => [x(call.start), y(call.duration)];

  Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
  for (const tick of latencyTicks(low, high)) {
    ink("--line");
    pen.fillRect(left, Math.round(y(tick)), right - left, 1);
    ink("--soft");
    pen.fillText(duration(tick).replace(/\.?0+ /, (zeros) => (zeros[0] === "." ? " " : zeros)), left - 8, y(tick));
  }
  ink("--soft");
  const days = { month: "short", day: "numeric", hour: "numeric" };
  for (const [share, textAlign] of length ? [[0, "left"], [0.5, "center"], [1, "right"]] : [[0, "center"]]) {
    const time = firstStart + share * length;
    pen.textAlign = textAlign;
    pen.fillText(length > 864e5 ? new Date(time).toLocaleString(undefined, days) : clock(time), x(time), height - 8);
  }

  const circle = (call, radius) => {
    pen.beginPath();
    pen.arc(...placeOf(call), radius, 0, 2 * Math.PI);
  };
  const dots = (some, alpha, colourOf) => {
    pen.globalAlpha = alpha;
    for (const call of some) {
      ink(colourOf(call));
      circle(call, calls.length > 1000 ? 2 : 3.2);
      pen.fill();
    }
  };
  if (view.calls.length < calls.length) dots(calls, 0.7, () => "--line");
  dots(view.calls, 0.8, (call) => call.colour);
  if (view.chosen) {
    Object.assign(pen, { globalAlpha: 1, lineWidth: 1.5 });
    ink("--ink");
    circle(view.chosen, 6.5);
    pen.stroke();
  }
}

function chooseNearest({ offsetX, offsetY }) {
  let [nearest, least] = [null, 24];
  for (const call of view.calls) {
    const [x, y] = placeOf(call);
    const distance = Math.hypot(x - offsetX, y - offsetY);
    if (distance < least) [nearest, least] = [call, distance];
  }
  if (!nearest) return;
  choose(nearest);
  $("trace").scrollIntoView({ block: "nearest" });
}

// Slow against normal

// Each path's time, summed over the calls in view. A path's normal time is the mean of what its
// traces say, counted once for each call of its trigger, so that the two sums compare.
function mergePaths() {
  const node = (name, parent) => ({ name, parent, children: new Map(), slow: 0, normals: 0, known: 0, calls: 0 });
  const childOf = (parent, name) => parent.children.get(name) ?? parent.children.set(name, node(name, parent)).get(name);
  const top = node("all triggers", null);
  const allFrames = $("all-frames").checked;
  for (const call of view.calls) {
    const nodes = [];
    const normals = new Map();
    for (const row of rowsOf(call)) {
      const isDetail = !allFrames && row.minor && row.kind === "internal" && row.parent >= 0;
      const here = row.parent < 0 ? childOf(top, texts[call.trigger]) : isDetail ? nodes[row.parent] : childOf(nodes[row.parent], row.name);
      nodes.push(here);
      if (isDetail) continue;
      here.slow += row.time;
      if (row.normal !== null) normals.set(here, Math.max(normals.get(here) ?? 0, row.normal));
    }
    nodes[0].calls += 1;
    for (const [each, normal] of normals) Object.assign(each, { normals: each.normals + normal, known: each.known + 1 });
  }
  const triggers = [...top.children.values()];
  for (const trigger of triggers) {
    for (const pending = [trigger]; pending.length; ) {
      const each = pending.pop();
      each.normal = each.known ? (each.normals / each.known) * trigger.calls : 0;
      pending.push(...each.children.values());
    }
  }
  if (triggers.length === 1) return Object.assign(triggers[0], { parent: null });
  const sum = (field) => triggers.reduce((total, each) => total + each[field], 0);
  return Object.assign(top, { slow: sum("slow"), normal: sum("normal"), known: +triggers.every((each) => each.known) });
}

function frameButton(node, measure) {
  const mean = (total) => duration(total / view.calls.length);
  const label = `${node.name}: ${mean(node.slow)} in a slow call` + (node.known ? `, ${mean(node.normal)} in a normal one` : "");
  const button = element("button", { type: "button", ariaLabel: label, title: label, tabIndex: -1 }, node.name);
  if (measure === "slow" && node.known) {
    styled(button, { "--heat": `${100 * Math.max(0, 1 - node.normal / (node.slow || 1))}%` });
  }
  button.onfocus = button.onmouseenter = () => ($("frame").textContent = label);
  button.onclick = () => {
    const graph = button.parentElement;
    view.zoom = node === view.zoom ? node.parent ?? node : node;
    drawFlames();
    graph.firstElementChild?.focus();
  };
  return button;
}

function drawFlame(measure, scale) {
  const graph = $(measure);
  const pixels = graph.clientWidth;
  const buttons = [];
  let rows = 0;
  const place = (node, left, width, depth) => {
    if (width < 0.003 || depth === FLAME_DEPTH) return;
    rows = Math.max(rows, depth + 1);
    const box = { left: `${left * 100}%`, width: `${width * 100}%`, top: `${depth * FLAME_ROW}px` };
    buttons.push(styled(frameButton(node, measure), box));
    buttons.at(-1).classList.toggle("narrow", width * pixels < 34);
    const children = [...node.children.values()];
    const total = children.reduce((sum, child) => sum + child[measure], 0);
    for (const child of children) {
      const share = (width * child[measure]) / Math.max(total, node[measure]);
      place(child, left, share, depth + 1);
      left += share;
    }
  };
  if (scale) place(view.zoom, 0, view.zoom[measure] / scale, 0);
  if (buttons.length) buttons[0].tabIndex = 0;
  styled(graph, { height: `${rows * FLAME_ROW}px` }).replaceChildren(...buttons);
}

function drawFlames() {
  const { slow, normal, known } = (view.zoom ??= mergePaths());
  const count = view.calls.length;
  const swatch = (colour) => styled(element("i", { className: "swatch" }), { background: `var(${colour})` });
  $("flame-legend").replaceChildren(...(known ? [swatch("--usual"), "as usual ", swatch("--excess"), "excess"] : []));
  $("slow-title").textContent = count ? `The mean slow call: ${duration(slow / count)}` : "No trace matches.";
  $("normal-title").textContent = !count ? "" : known
    ? `A normal call, at the same scale: ${duration(normal / count)}`
    : "These traces hold no normal call to compare with.";
  $("frame").textContent = count ? "Click a frame to zoom in, and the top one to zoom out." : "";
  drawFlame("slow", Math.max(slow, normal));
  drawFlame("normal", known ? Math.max(slow, normal) : 0);
}

function moveInFlame(event) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  (step > 0 ? event.target.nextElementSibling : event.target.previousElementSibling)?.focus();
}

// Traces

function growList(length) {
  const list = $("list");
  for (let index = list.children.length; index < Math.min(length, view.calls.length); index++) {
    const call = view.calls[index];
    const item = element("li", { id: `call-${index}`, role: "option", ariaSelected: false, onclick: () => choose(call) },
      styled(element("i", { className: "dot" }), { "--colour": `var(${call.colour})` }),
      element("b", {}, duration(call.duration)),
      element("code", {}, call.title === texts[call.trigger] ? texts[call.function] || texts[call.kind] : call.title),
      element("time", {}, clock(call.start)));
    list.append(item);
  }
}

function choose(call) {
  const list = $("list");
  view.chosen = call;
  list.querySelector("[aria-selected=true]")?.setAttribute("aria-selected", false);
  list.removeAttribute("aria-activedescendant");
  if (call) {
    const index = view.calls.indexOf(call);
    growList(index + 10);
    const item = Object.assign(list.children[index], { ariaSelected: true });
    list.setAttribute("aria-activedescendant", item.id);
    const lowest = item.offsetTop + item.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), item.offsetTop);
  }
  $("trace").replaceChildren(...(call ? describe(call) : ["No trace matches."]));
  drawLatency();
}

function moveInList(event) {
  const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
  if (!(event.key in steps)) return;
  event.preventDefault();
  const index = view.calls.indexOf(view.chosen) + steps[event.key];
  choose(view.calls[Math.max(0, Math.min(index, view.calls.length - 1))]);
}

function describe(call) {
  const rows = rowsOf(call);
  const verdict = element("p", { className: "verdict" }, element("b", {}, `Cause: ${call.cause[0]}`), `; ${texts[call.cause[1]]}.`);
  const facts = [...call.facts, moment(call.start), `trace ${call.id}`];
  return [
    element("h3", {}, element("code", {}, call.title), ` ${rows[0].estimated ? "~" : ""}${duration(call.duration)}`),
    styled(verdict, { "--colour": `var(${call.colour})` }),
    element("p", { className: "facts" }, ...facts.map((fact) => element("span", {}, fact))),
    ...call.cautions.map((caution) => element("p", { className: "caution" }, caution)),
    waterfall(rows, texts[call.function]),
  ];
}

function waterfall(rows, culprit) {
  const body = element("tbody");
  const compares = rows[0].normal !== null;
  const normalCell = (tag, text) => (compares ? [element(tag, { className: "figure normal" }, text)] : []);
  for (const row of rows) {
    const text = `${row.name}\n${row.notes}`.toLowerCase();
    const isMatch = view.words.some((word) => text.includes(word));
    const isShown = !row.minor || isMatch || $("all-frames").checked;
    const depth = row.parent < 0 ? 0 : rows[row.parent].depthBelow;
    row.depthBelow = depth + isShown;
    if (!isShown) continue;
    const bars = styled(element("div", { className: "bars" }), { "--bar": `var(--${row.kind})` });
    for (let i = 0; i < row.bars.length; i += 2) {
      bars.append(styled(element("i"), { left: `${row.bars[i] / 10}%`, width: `${(row.bars[i + 1] - row.bars[i]) / 10}%` }));
    }
    const className = [row.kind, row.name === culprit ? "culprit" : "", isMatch ? "match" : ""].join(" ");
    body.append(element("tr", { className },
      styled(element("td", {}, element("code", {}, row.name), element("small", {}, row.notes)), { "--depth": depth }),
      element("td", { className: "figure" }, (row.estimated ? "~" : "") + duration(row.time)),
      ...normalCell("td", row.normal === null ? "" : row.normal ? duration(row.normal) : "~0"),
      element("td", {}, bars)));
  }
  const hidden = rows.length - body.children.length;
  const head = element("tr", {},
    element("th", {}, hidden ? `Function (${hidden} small or internal hidden)` : "Function"),
    element("th", { className: "figure" }, "Time"), ...normalCell("th", "Normal"), element("th", { ariaLabel: "When" }));
  return element("table", {}, element("thead", {}, head), body);
}

setUpCauses();
$("period").textContent = calls.length
  ? new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" }).formatRange(firstStart, lastStart)
  : "";
$("search").addEventListener("input", filter);
$("all-frames").addEventListener("change", filter);
$("latency").addEventListener("click", chooseNearest);
$("list").addEventListener("keydown", moveInList);
$("list").addEventListener("scroll", ({ target: list }) => {
  if (list.scrollTop + 2 * list.clientHeight > list.scrollHeight) growList(list.children.length + PAGE);
});
for (const graph of ["slow", "normal"]) $(graph).addEventListener("keydown", moveInFlame);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === $("search")) return;
  event.preventDefault();
  $("search").focus();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawLatency);
new ResizeObserver(drawLatency).observe($("latency"));
filter();
