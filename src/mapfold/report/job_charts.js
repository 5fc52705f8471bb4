// The job page's charts: the timeline, where the time went, and partition sizes.

// A canvas cannot read the style sheet's colours itself.
function resolved(colour) {
  const probe = document.body.appendChild(h("i", { style: { color: colour } }));
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

function roundStep(span, steps) {
  const unit = span / steps >= 3600 ? 3600 : span / steps >= 60 ? 60 : 1;
  const power = unit * 10 ** Math.floor(Math.log10(span / steps / unit));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= span / steps);
}

// One lane for each worker, on a canvas: a job may have more attempts than a page can have elements.
class Timeline {
  static AXIS = 22;
  static TALLEST = 520;

  constructor(onpick) {
    this.zoom = this.pressed = null;
    this.canvas = h("canvas", {
      role: "img",
      "aria-label": "Attempts over time, by worker. The task table gives the same facts.",
      onpointerdown: (event) => {
        this.pressed = event.offsetX;
        this.canvas.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => this.hover(event),
      onpointerup: (event) => this.release(event, onpick),
      onpointercancel: () => (this.pressed = null),
      onpointerleave: () => (this.tip.hidden = this.band.hidden = true),
    });
    this.tip = h("div", { class: "tip", hidden: true });
    this.band = h("div", { class: "band", hidden: true });
    this.legend = h("div", { class: "legend" });
    this.reset = h("button", { hidden: true, onclick: () => this.zoomTo(null) }, "Show the whole job");
    const hint = h("span", { class: "muted hint" }, "Drag to zoom; click an attempt to find its task");
    const plot = h("div", { class: "plot" }, this.canvas, this.band, this.tip);
    this.element = card("Timeline", plot, h("div", { class: "row below" }, this.legend, hint, this.reset));
    for (const name of ["resize", "themechange"]) addEventListener(name, () => this.paint());
  }

  update() {
    const lanes = Map.groupBy(attempts.filter((attempt) => attempt.worker !== ""), (attempt) => attempt.worker);
    const byName = new Intl.Collator("en", { numeric: true }).compare;
    const node = (worker) => String(job.nodes[worker]);
    this.lanes = [...lanes].sort(([a], [b]) => byName(node(a), node(b)) || byName(a, b));
    this.element.hidden = !this.lanes.length;
    const stages = job.phases.map((phase, stage) => swatch(series(stage), phase.name));
    const marks = { "var(--bad)": "failed", "var(--mark)": "backup", "var(--unused)": "output not used" };
    fill(this.legend, stages, Object.entries(marks).map(([colour, text]) => swatch(colour, text)));
    this.paint();
  }

  zoomTo(range) {
    this.zoom = range;
    this.reset.hidden = !range;
    this.paint();
  }

  x(time) {
    return this.left + ((time - this.from) / (this.to - this.from)) * (this.width - this.left);
  }

  time(x) {
    return this.from + (Math.max(x - this.left, 0) / (this.width - this.left)) * (this.to - this.from);
  }

  paint() {
    if (this.element.hidden) return;
    [this.from, this.to] = this.zoom ?? [0, Math.max(job.now, 0.001)];
    this.lane = Math.min(30, Timeline.TALLEST / this.lanes.length);
    this.width = this.canvas.parentElement.clientWidth;
    const height = Math.ceil(this.lane * this.lanes.length) + Timeline.AXIS;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.canvas.style.height = `${height}px`;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${getComputedStyle(document.body).fontFamily}`;
    pen.textBaseline = "middle";
    this.paintAxes(pen, height);
    this.paintAttempts(pen);
  }

  paintAxes(pen, height) {
    const every = Math.ceil(15 / this.lane);
    const labelled = this.lanes.map(([worker], lane) => [worker, lane]).filter(([, lane]) => lane % every === 0);
    this.left = 12 + Math.min(this.width / 4, most(labelled, ([worker]) => pen.measureText(worker).width));
    const [ink, rule] = [resolved("var(--muted)"), resolved("var(--line)")];
    pen.fillStyle = ink;
    for (const [worker, lane] of labelled) {
      pen.fillText(worker, 0, Math.max(6, (lane + 0.5) * this.lane), this.left - 12);
    }
    const step = roundStep(this.to - this.from, this.width / 110);
    const label = (time) => (step >= 60 ? duration(time) : `${whole(+time.toFixed(3))} s`);
    for (let tick = Math.ceil(this.from / step); tick * step <= this.to; tick++) {
      const x = Math.round(this.x(tick * step));
      pen.fillStyle = rule;
      pen.fillRect(x, 0, 1, height - Timeline.AXIS + 4);
      pen.fillStyle = ink;
      pen.textAlign = x > this.width - 25 ? "right" : "center";
      pen.fillText(label(tick * step), x, height - 8);
    }
  }

  paintAttempts(pen) {
    const stages = job.phases.map((_, stage) => resolved(series(stage)));
    const [bad, mark, unused, paper] = ["bad", "mark", "unused", "card"].map((name) => resolved(`var(--${name})`));
    const gap = this.lane > 6 ? this.lane / 8 : 0;
    const box = (attempt, lane, colour, least) => {
      const x = Math.max(this.x(attempt.start), this.left);
      const length = this.x(Math.min(endOf(attempt), this.to)) - x;
      const shape = [x, lane * this.lane + gap, length > 4 ? length - 1 : length, this.lane - 2 * gap];
      pen.fillStyle = colour;
      pen.fillRect(shape[0], shape[1], Math.max(shape[2], least), Math.max(shape[3], least));
      return shape;
    };
    const paintOne = (attempt, lane, marked) => {
      const useful = attempt.state === "done" || attempt.state === "running";
      const colour = attempt.state === "failed" ? bad : useful ? stages[attempt.stage] : unused;
      pen.globalAlpha = attempt.state === "running" ? 0.65 : 1;
      const [x, y, width, height] = box(attempt, lane, colour, marked ? 3 : 0.5);
      pen.globalAlpha = 1;
      if (attempt.backup) {
        pen.fillStyle = mark;
        pen.fillRect(x, y, Math.max(width, 3), Math.max(height / 5, 3));
      }
      if (height < 14 || width < 24) return;
      const cross = attempt.state === "failed" ? "✕ " : "";
      const texts = [cross + taskName(attempt) + (attempt.backup ? " backup" : ""), `${cross}#${attempt.index}`, cross];
      pen.fillStyle = paper;
      pen.fillText(texts.find((text) => pen.measureText(text).width < width - 8) ?? "", x + 5, y + height / 2 + 1);
    };
    pen.textAlign = "left";
    // Failures and backups go on top, and never shrink out of sight.
    for (const marked of [false, true]) {
      this.lanes.forEach(([, ofWorker], lane) => {
        for (const attempt of ofWorker) {
          const inView = attempt.start <= this.to && endOf(attempt) >= this.from;
          if (inView && marked === (attempt.backup || attempt.state === "failed")) paintOne(attempt, lane, marked);
        }
      });
    }
  }

  attemptAt({ offsetX: x, offsetY: y }) {
    const ofWorker = (x >= this.left && this.lanes[Math.floor(y / this.lane)]?.[1]) || [];
    const near = ofWorker.filter((attempt) => this.x(attempt.start) <= x && x <= this.x(endOf(attempt)) + 3);
    return near.findLast((attempt) => attempt.state === "failed" && this.x(attempt.start) + 4 > x) ?? near.at(-1);
  }

  hover(event) {
    const { offsetX: x, offsetY: y } = event;
    const attempt = this.pressed === null && this.attemptAt(event);
    this.tip.hidden = !attempt;
    this.band.hidden = this.pressed === null;
    if (this.pressed !== null) {
      const edges = { left: `${Math.min(x, this.pressed)}px`, width: `${Math.abs(x - this.pressed)}px` };
      Object.assign(this.band.style, edges);
    }
    if (!attempt) return;
    fill(
      this.tip,
      h("b", null, attemptName(attempt), attempt.backup && " (backup)"),
      h("p", null, `${attempt.state}; ${duration(lengthOf(attempt))} on ${attempt.worker}`),
      h("p", { class: "muted" }, attempt.failure?.error ?? attempt.why),
    );
    const left = Math.max(0, Math.min(x + 12, this.width - this.tip.offsetWidth));
    Object.assign(this.tip.style, { left: `${left}px`, top: `${y + 16}px` });
  }

  release(event, onpick) {
    if (this.pressed === null) return;
    const [from, to] = [this.pressed, event.offsetX].sort((a, b) => a - b);
    this.pressed = null;
    this.band.hidden = true;
    if (to - from > 5) this.zoomTo([this.time(from), Math.max(this.time(to), this.time(from) + 0.01)]);
    else if (this.attemptAt(event)) onpick(this.attemptAt(event));
  }
}

function timeSection() {
  const body = h("div", { class: "bars" });
  const kinds = { "your code": "var(--yours)", mapfold: "var(--ours)", "attempts not used": "var(--unused)" };
  const legend = h("div", { class: "legend below" }, Object.entries(kinds).map(([text, hue]) => swatch(hue, text)));
  const element = card("Where the workers' time went", body, legend);
  function update() {
    const times = job.phases.map(() => [0, 0, 0]);
    for (const attempt of attempts) {
      const time = times[attempt.stage];
      if (attempt.state === "done") {
        time[0] += attempt.user_seconds;
        time[1] += Math.max(0, attempt.seconds - attempt.user_seconds);
      } else if (attempt.state !== "running") time[2] += lengthOf(attempt);
    }
    const longest = most(times, (time) => sum(time, Number));
    const [names, colours] = [Object.keys(kinds), Object.values(kinds)];
    const bar = (time, stage) => {
      const piece = (seconds, kind) =>
        h("i", { style: { width: `${(100 * seconds) / longest}%`, background: colours[kind] } });
      const words = time.flatMap((seconds, kind) => (seconds ? `${names[kind]} ${duration(seconds)}` : []));
      const caption = h("p", null, h("b", null, job.phases[stage].name), h("span", null, words.join(" · ")));
      return words.length > 0 && h("div", null, caption, h("div", { class: "stack" }, time.map(piece)));
    };
    element.hidden = !longest;
    fill(body, times.map(bar));
  }
  return { element, update };
}

// Where there are more partitions than columns, a column shows the largest of its neighbours.
function partitionChart(stage, parts) {
  const { name, tasks } = job.phases[stage];
  const perColumn = Math.ceil(tasks / 120);
  const largest = most(parts, (part) => part.read) || 1;
  const columns = Array(Math.ceil(tasks / perColumn)).fill(null);
  for (const part of parts) {
    const at = Math.floor(part.index / perColumn);
    if (part.read >= (columns[at]?.read ?? 0)) columns[at] = part;
  }
  const describe = (part) => `${counted(part.read, "record")}, ${size(part.bytes_shuffled)}`;
  const column = (part) => {
    if (!part) return h("div");
    const topKey = percent(most(part.hot_keys, ([, values]) => values) / (part.read || 1));
    const style = { height: `${(100 * part.read) / largest}%`, background: series(stage) };
    const title = `partition ${part.index}: ${describe(part)}`;
    return h("div", { title, style }, h("i", { style: { height: topKey } }));
  };
  const bySize = parts.toSorted((a, b) => b.read - a.read);
  const median = whole(bySize[parts.length >> 1].read);
  const words = `${counted(tasks, "partition")} · largest ${describe(bySize[0])} · median ${median}`;
  const caption = h("p", null, h("b", null, name), h("span", null, words));
  const numbers = tasks <= 16 && h("div", { class: "numbers" }, columns.map((_, at) => h("span", null, at)));
  const keys = [swatch("var(--mark)", "records of its largest key"), swatch(series(stage), "other records")];
  const chart = h("div", { class: "partitions" }, columns.map(column));
  return h("div", null, caption, chart, numbers, h("div", { class: "legend below" }, keys));
}

function largestKeys(parts) {
  const total = sum(parts, (part) => part.read) || 1;
  const keys = parts.flatMap((part) => part.hot_keys.map(([key, values]) => ({ key, values, part })));
  const cells = (tag, [key, ...figures]) =>
    h("tr", null, h(tag, { class: "wraps" }, key), figures.map((text) => h(tag, { class: "number" }, text)));
  const row = ({ key, values, part }) =>
    cells("td", [h("code", null, key), part.index, whole(values), percent(values / total)]);
  const rows = keys.sort((a, b) => b.values - a.values).slice(0, 5).map(row);
  return rows.length > 0 && h("table", null, cells("th", ["Largest keys", "Partition", "Values", "Share"]), rows);
}

function partitionsSection() {
  const body = h("div", { class: "bars" });
  const element = card("Partition sizes", body);
  function update() {
    const reduced = attempts.filter((attempt) => stands(attempt) && job.phases[attempt.stage].kind === "reduce");
    const byStage = [...Map.groupBy(reduced, (attempt) => attempt.stage)].sort(([a], [b]) => a - b);
    element.hidden = !byStage.length;
    fill(body, byStage.map(([stage, parts]) => [partitionChart(stage, parts), largestKeys(parts)]));
  }
  return { element, update };
}
