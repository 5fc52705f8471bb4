// The job page's tables. Each shows a page of rows at a time, so that its cost does not grow with the job.

const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const most = (items, value) => items.reduce((best, item) => Math.max(best, value(item)), 0);

function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** step).toFixed(step ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][step]}`;
}

function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${+(1000 * seconds).toPrecision(3)} ms`;
  if (seconds < 120) return `${+seconds.toFixed(2)} s`;
  return seconds < 7200 ? `${+(seconds / 60).toFixed(1)} min` : `${+(seconds / 3600).toFixed(2)} h`;
}

// The job as last heard of, and every attempt by its id.
let job = DATA;
const attempts = [];

const TONES = { running: "accent", done: "good", reused: "good", failed: "bad", dropped: "warn" };
const stands = (attempt) => attempt.state === "done" || attempt.state === "reused";
const endOf = (attempt) => attempt.end ?? job.now;
const lengthOf = (attempt) => endOf(attempt) - attempt.start;
const taskName = (attempt) => `${job.phases[attempt.stage].name} #${attempt.index}`;
const attemptName = (attempt) => `${taskName(attempt)}, attempt ${attempt.number}`;

// `draw` turns one page of items into elements.
function pager(pageSize, draw) {
  const element = h("div");
  let items = [];
  let page = 0;
  function show(wanted = page) {
    const last = Math.max(0, Math.ceil(items.length / pageSize) - 1);
    page = Math.min(wanted, last);
    const shown = items.slice(page * pageSize, (page + 1) * pageSize);
    const turn = (label, to) => h("button", { disabled: to < 0 || to > last, onclick: () => show(to) }, label);
    const range = `${whole(page * pageSize + 1)} to ${whole(page * pageSize + shown.length)} of ${whole(items.length)}`;
    const controls = h("div", { class: "row pager" }, range, turn("Previous", page - 1), turn("Next", page + 1));
    fill(element, draw(shown), last > 0 && controls);
  }
  return { element, set: (newItems, newPage) => ((items = newItems), show(newPage)) };
}

// A column has a `title`, a `cell` for an item, perhaps a `class`, and an `order` if it can be sorted by.
function table(pageSize, columnsOf) {
  let items = [];
  let sorted = { title: null, sign: 1 };
  function heading(column) {
    const chosen = sorted.title === column.title;
    const onclick = () => {
      sorted = { title: column.title, sign: chosen ? -sorted.sign : -1 };
      set(items, 0);
    };
    const arrow = chosen && (sorted.sign < 0 ? " ↓" : " ↑");
    return h("th", { class: column.class }, column.order ? h("button", { onclick }, column.title, arrow) : column.title);
  }
  const pages = pager(pageSize, (shown) => {
    const columns = columnsOf();
    const row = (item) => h("tr", null, columns.map((column) => h("td", { class: column.class }, column.cell(item))));
    const head = h("thead", null, h("tr", null, columns.map(heading)));
    return h("div", { class: "scrolls" }, h("table", null, head, h("tbody", null, shown.map(row))));
  });
  function set(newItems, page) {
    items = newItems;
    const order = columnsOf().find((column) => column.title === sorted.title)?.order;
    pages.set(order ? items.toSorted((a, b) => sorted.sign * (order(a) - order(b))) : items, page);
  }
  return { element: pages.element, set };
}

// A section has an `element`, and an `update` that is called whenever the job has news.
function tableSection(title, pageSize, columnsOf, itemsOf) {
  const rows = table(pageSize, columnsOf);
  const element = card(title, rows.element);
  function update() {
    const items = itemsOf();
    element.hidden = !items.length;
    rows.set(items);
  }
  return { element, update };
}

function countersSection() {
  const figure = (title, at) => ({ title, class: "number", cell: (row) => row[at + 1] });
  const name = { title: "Name", class: "mono wraps", cell: (row) => row[0] };
  return tableSection("Counters", 12, () => [name, ...job.counters.columns.map(figure)], () => job.counters.rows);
}

function skippedSection() {
  const columns = [
    { title: "Task", class: "unbroken", cell: ([attempt]) => taskName(attempt) },
    { title: "Where", class: "wraps", cell: ([, skip]) => skip.where },
    { title: "Error", class: "wraps", cell: ([, skip]) => skip.error },
    { title: "Record", class: "mono wraps", cell: ([, skip]) => skip.record },
  ];
  const skips = () => attempts.filter(stands).flatMap((attempt) => attempt.skipped.map((skip) => [attempt, skip]));
  return tableSection("Skipped records", 10, () => columns, skips);
}

function notesSection() {
  const columns = [
    { title: "At", class: "unbroken", cell: ([at]) => duration(at) },
    { title: "Note", class: "wraps wide", cell: ([, text]) => text },
  ];
  return tableSection("Notes", 10, () => columns, () => job.notes);
}

function faultDetails(fault) {
  return [
    fault.error && h("p", null, h("b", null, fault.error)),
    fault.where && h("p", { class: "muted" }, fault.where),
    fault.record && h("p", { class: "muted" }, "record: ", h("code", null, fault.record)),
    fault.traceback && h("pre", null, fault.traceback),
  ];
}

function failuresSection() {
  const entry = (attempt) => {
    const label = `${attemptName(attempt)}, on ${attempt.worker}, at ${duration(attempt.end)}`;
    return h("article", { class: "failure" }, badge(label, "bad"), faultDetails(attempt.failure));
  };
  const pages = pager(5, (shown) => shown.map(entry));
  const element = card("Failures", pages.element);
  let known = [];
  function update() {
    const failed = attempts.filter((attempt) => attempt.failure);
    element.hidden = !failed.length;
    // Left alone unless there is news, so that a traceback can be scrolled and copied on a live page.
    if (failed.some((attempt, at) => attempt !== known[at])) pages.set((known = failed));
  }
  return { element, update };
}

// Each task that has started: its attempts, and the one that speaks for it.
function tasksOfAttempts() {
  const byStage = job.phases.map(() => []);
  for (const attempt of attempts) {
    const task = (byStage[attempt.stage][attempt.index] ??= { tries: [], chief: attempt });
    task.tries.push(attempt);
    if (stands(attempt) || !(stands(task.chief) || task.chief.state === "running")) task.chief = attempt;
  }
  return byStage.flat();
}

function taskColumns() {
  const measure = (title, value, format, known = stands) => ({
    title,
    class: "number",
    cell: ({ chief }) => (known(chief) ? format(value(chief)) : ""),
    order: ({ chief }) => (known(chief) ? value(chief) : -1),
  });
  const ran = (attempt) => attempt.worker !== "";
  const story = (attempt) => badge(attempt.state + (attempt.backup ? " (backup)" : ""), TONES[attempt.state]);
  return [
    { title: "Task", class: "unbroken", cell: ({ chief }) => taskName(chief) },
    { title: "Attempts", class: "tries", cell: ({ tries }) => tries.map(story), order: ({ tries }) => tries.length },
    { title: "Worker", class: "unbroken", cell: ({ chief }) => chief.worker },
    measure("Started", (attempt) => attempt.start, duration, ran),
    measure("Took", lengthOf, duration, ran),
    measure("In your code", (attempt) => (attempt.seconds ? attempt.user_seconds / attempt.seconds : 0), percent),
    measure("Records read", (attempt) => attempt.read, whole),
    measure("Records written", (attempt) => attempt.written, whole),
    measure("Bytes written", (attempt) => attempt.bytes_written, size),
  ];
}

function tasksSection() {
  const rows = table(15, taskColumns);
  const filters = {
    "All tasks": () => true,
    "Failed, retried or backed up": ({ tries, chief }) => tries.length > 1 || chief.state === "failed",
    Unfinished: ({ chief }) => !stands(chief),
  };
  const options = Object.keys(filters).map((name) => h("option", null, name));
  const filter = h("select", { "aria-label": "Which tasks", onchange: () => show(0) }, options);
  const hint = "Task or worker";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint, oninput: () => show(0) });
  const note = h("span", { class: "muted" });
  let tasks = [];
  function show(page) {
    const text = search.value.trim();
    const named = (task) =>
      text.includes("#") ? taskName(task.chief).endsWith(text) : taskName(task.chief).includes(text);
    const found = (task) => !text || named(task) || task.tries.some((attempt) => attempt.worker === text);
    const shown = tasks.filter(filters[filter.value]).filter(found);
    const waiting = sum(job.phases, (phase) => phase.tasks) - tasks.length;
    fill(note, counted(shown.length, "task"), waiting > 0 && `; ${whole(waiting)} more not started`);
    rows.set(shown, page);
  }
  const element = card("Tasks", h("div", { class: "row tools" }, filter, search, note), rows.element);
  function reveal(attempt) {
    filter.selectedIndex = 0;
    search.value = taskName(attempt);
    show(0);
    element.scrollIntoView({ block: "nearest" });
  }
  return { element, reveal, update: () => ((tasks = tasksOfAttempts()), show()) };
}
