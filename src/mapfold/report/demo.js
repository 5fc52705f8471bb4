// Plays the frames of a demo. All the figures are in DATA: this only draws them.

const MAP = 0, REDUCE = 1;
const TICK_MS = 1400;
const LAST = DATA.frames.length - 1;
const reducers = DATA.partNames.map((_, index) => index);
const mapSide = DATA.workers.slice(0, -reducers.length);
const reduceSide = DATA.workers.slice(-reducers.length);
const tasks = [...DATA.splits.map((_, index) => [MAP, index]), ...reducers.map((index) => [REDUCE, index])];

const nameOf = ([stage, index]) => "MR"[stage] + index;
const isAt = (task) => (effort) => nameOf(effort.task) === nameOf(task);
const tinted = (reducer) => ({ "--tone": series(reducer) });
const record = ([word, count], state = "") => h("span", { class: `record ${state}` }, word, h("b", null, count));

// A card has room from the start for every task that it will run, so that nothing jumps about.
const everRuns = new Map(DATA.workers.map((worker) => {
  const own = DATA.frames.flatMap((frame) => frame.efforts).filter((effort) => effort.worker === worker);
  return [worker, tasks.filter((task) => own.some(isAt(task)))];
}));

// The master

function taskRow(frame, task) {
  const efforts = frame.efforts.filter(isAt(task));
  const [state, tone] = !efforts.length ? ["idle", ""]
    : efforts[0].state === "won" ? ["completed", "good"] : ["in progress", "accent"];
  const fraction = Math.max(0, ...efforts.map((effort) => effort.fraction));
  return h("tr", { id: `task-${nameOf(task)}` },
    h("td", null, h("b", null, nameOf(task))),
    h("td", null, badge(state, tone)),
    h("td", null, efforts.map((effort) => effort.worker + (effort.backup ? " (backup)" : "")).join(", ")),
    h("td", null, meter(fraction, task[0] === REDUCE ? series(task[1]) : "var(--muted)")));
}

function taskTable(frame) {
  const heads = ["Task", "State", "Worker", "Progress"].map((title) => h("th", null, title));
  return h("table", null, h("tr", null, heads), tasks.map((task) => taskRow(frame, task)));
}

// Splits, workers and part files

function splitBox(frame, split, index) {
  const readers = frame.efforts.filter(isAt([MAP, index])).filter((effort) => effort.state === "running");
  const replica = (worker) => {
    if (frame.crashed.includes(worker)) return badge(worker, "bad struck");
    return badge(worker, readers.some((effort) => effort.worker === worker) ? "accent" : "");
  };
  return h("div", { class: "box", id: `split-${index}` },
    h("h3", null, `Split ${index}`), h("p", { class: "mono" }, split.text),
    h("div", { class: "replicas" }, h("small", { class: "muted" }, "on"), split.replicas.map(replica)));
}

function mapBlock(worker, task, effort) {
  const partitions = (task && DATA.mapOutputs[task[1]]) ?? reducers.map(() => []);
  return partitions.map((records, reducer) =>
    h("div", { class: "tray", style: tinted(reducer), id: task && `${worker}-${nameOf(task)}-${reducer}` },
      h("small", null, effort ? `${nameOf(task)} → R${reducer}` : `for R${reducer}`),
      h("div", null, records.map((pair) => record(pair, effort?.state === "won" ? "" : "unborn")))));
}

function reduceBlock(worker, task, effort) {
  const state = (position) => {
    if (effort?.fetched == null) return "unborn";
    if (position === effort.records - 1 && effort.state === "running") return "current";
    return position < effort.records ? "read" : "";
  };
  return h("div", { class: "tray", style: tinted(task[1]), id: `${worker}-${nameOf(task)}` },
    h("small", null, nameOf(task)),
    h("div", null, (DATA.reduceInputs[task[1]] ?? []).map((pair, position) => record(pair, state(position)))));
}

function activity(frame, worker, running) {
  if (frame.crashed.includes(worker)) return frame.noticed.includes(worker) ? "dead" : "crashed";
  if (!running) return "idle";
  const verb = running.task[0] === MAP ? "maps" : running.fetched == null ? "fetches for" : "reduces";
  return `${verb} ${nameOf(running.task)}${running.backup ? " (backup)" : ""}`;
}

const SIGNAL_TONES = { task: "order", done: "good", failed: "bad", kill: "bad", silence: "bad", ping: "" };

function signalChip({ kind, task }) {
  return badge(kind === "silence" ? "ping: no answer" : `${kind} ${task}`.trim(), SIGNAL_TONES[kind]);
}

function workerBox(frame, worker) {
  const down = frame.crashed.includes(worker);
  const efforts = frame.efforts.filter((effort) => effort.worker === worker);
  const running = efforts.find((effort) => effort.state === "running");
  const blocks = everRuns.get(worker).map((task) =>
    (task[0] === MAP ? mapBlock : reduceBlock)(worker, task, efforts.find(isAt(task))));
  const slowness = DATA.slowness[worker] > 1 && badge(`${DATA.slowness[worker]}× slower`, "warn");
  return h("div", { class: `box worker ${down ? "down" : running ? "busy" : ""}`, id: worker },
    h("div", { class: "signals" }, frame.signals.filter((signal) => signal.worker === worker).map(signalChip)),
    h("header", null, h("h3", null, worker), worker === mapSide.at(-1) && badge("spare"), slowness,
      h("span", { class: "activity" }, activity(frame, worker, running))),
    meter(running?.fraction ?? 0, down ? "var(--bad)" : running?.backup ? "var(--warn)" : "var(--muted)"),
    blocks.length || !mapSide.includes(worker) ? blocks : mapBlock(worker));
}

function partBox(frame, reducer) {
  const lines = DATA.frames.map(({ parts }) => parts[reducer]).reduce((a, b) => (b.length > a.length ? b : a));
  const written = frame.parts[reducer].length;
  const committed = DATA.succeeded && frame.tick === LAST;
  return h("div", { class: `box part ${committed ? "committed" : ""}`, id: `part-${reducer}`, style: tinted(reducer) },
    h("h3", { class: "mono" }, DATA.partNames[reducer]),
    lines.map(([word, count], position) =>
      h("p", { class: `mono ${position < written ? "" : "unborn"}` }, h("span", null, word), h("b", null, count))),
    h("small", { class: "muted" }, committed ? "committed" : "not committed"));
}

// Wires, drawn between the boxes once they are laid out

function edges(id) {
  const box = document.getElementById(id).getBoundingClientRect(), origin = board.getBoundingClientRect();
  const [left, top] = [box.left - origin.left, box.top - origin.top];
  return { left, top, right: left + box.width, bottom: top + box.height, middle: top + box.height / 2 };
}

// `leaving` and `arriving` are the directions at its ends: 1 to the right, -1 to the left.
function arrow(x1, y1, x2, y2, attributes, leaving = 1, arriving = 1) {
  const bend = leaving === arriving ? Math.abs(x2 - x1) / 2 : 56, base = x2 - 7 * arriving;
  return svg("g", attributes,
    svg("path", { d: `M${x1},${y1} C${x1 + bend * leaving},${y1} ${base - bend * arriving},${y2} ${base},${y2}` }),
    svg("polygon", { points: `${x2},${y2} ${base},${y2 - 4} ${base},${y2 + 4}` }));
}

function signalWires(frame) {
  const master = edges("master"), gutter = edges(mapSide[0]).left;
  // Each colour in use has a lane of its own.
  const lanes = [...new Set(["", ...frame.signals.map((signal) => SIGNAL_TONES[signal.kind])])];
  return frame.signals.map((signal) => {
    const box = edges(signal.worker), lane = 5 * lanes.indexOf(SIGNAL_TONES[signal.kind]);
    const down = gutter - 12 - lane, across = master.bottom + 18 - lane * 0.8;
    const [bus, side] = mapSide.includes(signal.worker) ? [down, box.left] : [box.right + 12 + lane, box.right];
    return svg("g", { class: `signal ${signal.kind} ${SIGNAL_TONES[signal.kind]}` },
      svg("path", { d: `M${down},${master.bottom} V${across} H${bus} V${box.top + 16 + lane} H${side}` }));
  });
}

function transferWires(frame, effort) {
  const reducer = effort.task[1], target = edges(`${effort.worker}-${nameOf(effort.task)}`);
  const sources = Object.entries(effort.sources).filter(([split]) => DATA.mapOutputs[split][reducer].length);
  return sources.map(([split, worker], position) => {
    const from = edges(`${worker}-M${split}-${reducer}`);
    const state = effort.fetched != null ? (effort.fetched === frame.tick ? "arrived" : "past")
      : frame.crashed.includes(worker) || frame.crashed.includes(effort.worker) ? "broken" : "moving";
    const y = target.top + ((position + 1) / (sources.length + 1)) * (target.bottom - target.top);
    const attributes = { class: `transfer ${state}`, style: tinted(reducer) };
    // Any worker can run any task, but transfers always keep to the gap between the two columns.
    const [x1, leaving] = mapSide.includes(worker) ? [from.right, 1] : [from.left, -1];
    const [x2, arriving] = mapSide.includes(effort.worker) ? [target.right, -1] : [target.left, 1];
    return arrow(x1, from.middle, x2, y, attributes, leaving, arriving);
  });
}

function dataWires(frame, effort) {
  const [stage, index] = effort.task, worker = edges(effort.worker);
  const working = effort.state === "running" && !frame.crashed.includes(effort.worker);
  if (stage === MAP) {
    const split = edges(`split-${index}`);
    return working && arrow(split.right, split.middle, worker.left, worker.middle, { class: "reading moving" });
  }
  const part = edges(`part-${index}`), attributes = { class: working ? "moving" : "past", style: tinted(index) };
  const level = Math.min(Math.max(worker.middle, part.top + 12), part.bottom - 12);
  const writing = effort.fetched != null && arrow(worker.right, worker.middle, part.left, level, attributes);
  return [transferWires(frame, effort), writing];
}

function drawWires() {
  const frame = DATA.frames[tick];
  fill(wires, signalWires(frame), frame.efforts.map((effort) => dataWires(frame, effort)));
}

// The page

const COUNTS = {
  map_records: "Records written by maps",
  transfers: "Transfers",
  shuffle_records: "Records shuffled",
  shuffle_bytes: "Bytes shuffled",
  output_records: "Records written to parts",
};

const column = (title, name, boxes) => h("div", { class: `column ${name}` }, h("h2", null, title), h("div", null, boxes));

function show(wanted) {
  tick = Math.min(Math.max(wanted, 0), LAST);
  const frame = DATA.frames[tick], { counts } = frame;
  slider.value = tick;
  clock.textContent = `t = ${tick} of ${LAST}`;
  back.disabled = tick === 0;
  step.disabled = tick === LAST;
  if (tick === LAST) pause();
  fill(tally, h("h2", null, "So far"), h("table", null, Object.entries(COUNTS).map(([name, label]) =>
    h("tr", null, h("td", null, label), h("td", { class: "number", id: name }, counts[name])))));
  fill(master, h("h2", null, "Master"), taskTable(frame));
  fill(story, h("h2", null, `What happens at t = ${tick}`),
    h("ul", null, frame.story.map((line) => h("li", { class: line.tone }, line.text))));
  fill(flow,
    column("Input", "splits", DATA.splits.map((split, index) => splitBox(frame, split, index))),
    column("Map workers", "maps", mapSide.map((worker) => workerBox(frame, worker))),
    column("Reduce workers", "reduces", reduceSide.map((worker) => workerBox(frame, worker))),
    column("Output", "parts", reducers.map((reducer) => partBox(frame, reducer))));
  drawWires();
}

function pause() {
  clearInterval(timer);
  timer = null;
  player.textContent = "Play";
}

function playOrPause() {
  if (timer) return pause();
  timer = setInterval(() => show(tick + 1), TICK_MS);
  player.textContent = "Pause";
  show(tick === LAST ? 0 : tick + 1);
}

function jump(to) {
  pause();
  show(to);
}

let tick = 0, timer = null;
const player = h("button", { class: "primary", type: "button", onclick: playOrPause }, "Play");
const back = h("button", { type: "button", onclick: () => jump(tick - 1) }, "Back");
const step = h("button", { type: "button", onclick: () => jump(tick + 1) }, "Step");
const slider = h("input", { type: "range", min: 0, max: LAST, "aria-label": "Tick", oninput: () => jump(+slider.value) });
const clock = h("b", { id: "clock" });
const tally = h("section", { class: "card", id: "tally" });
const master = h("section", { class: "card", id: "master" });
const story = h("section", { class: "card", id: "story", "aria-live": "polite" });
const flow = h("div", { class: "flow" });
const wires = svg("svg", { class: "wires", "aria-hidden": "true" });
const board = h("div", { class: "board" }, master, story, tally, flow, wires);

fill(main,
  h("header", null,
    h("div", { class: "title" }, h("h1", null, `Word count: ${DATA.name}`), h("p", null, DATA.lesson)),
    h("p", { class: "muted" }, DATA.setting)),
  h("div", { class: "card controls" }, player, back, step, slider, clock),
  h("div", { class: "scrolls" }, board),
  h("div", { class: "legend" },
    reducers.map((reducer) => swatch(series(reducer), `records for R${reducer}`)),
    h("span", null, "Square lines are messages between the master and a worker; curves carry data."),
    h("span", null, "The arrow keys step, and the space bar plays.")));

addEventListener("keydown", (event) => {
  if (event.target === slider || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "ArrowRight") jump(tick + 1);
  else if (event.key === "ArrowLeft") jump(tick - 1);
  else if (event.key === " " && event.target.tagName !== "BUTTON") playOrPause();
  else return;
  event.preventDefault();
});
show(0);
new ResizeObserver(drawWires).observe(board);
