// The job page: its heading, the order of its sections, and, when live, asking the driver for news.

const POLL_MILLISECONDS = 700;
let following = DATA.live;

function headingSection() {
  const element = h("header");
  function update() {
    const outcome = job.outcome ?? (following ? "running" : "unfinished");
    const tone = { running: "accent", succeeded: "good", failed: "bad" }[outcome] ?? "warn";
    const facts = [
      `started ${new Date(1000 * job.started).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" })}`,
      job.output && `output ${job.output}`,
      `memory ${job.memory}`,
      `mapfold ${job.version}`,
    ];
    const silence = DATA.live
      ? "The driver no longer answers. This is the last that it said."
      : "The log stops here: the driver was killed, or the job is still running.";
    fill(
      element,
      h("div", null,
        h("div", { class: "row" }, h("h1", null, job.name), badge(outcome, tone)),
        h("p", { class: "muted wraps" }, facts.filter(Boolean).join(" · "))),
      h("div", { class: "stats" }, job.figures.map((figure) => stat(...figure))),
      outcome === "unfinished" && h("p", { class: "notice warn" }, silence),
      job.truncated && h("p", { class: "notice warn" }, "The log reached its largest size. The tasks and totals here cover only the start of the job."),
      job.failure && h("div", { class: `notice ${tone}` }, h("b", null, `Job ${outcome}`), faultDetails(job.failure)),
      job.skew.map((text) => h("p", { class: "notice warn" }, h("b", null, "Skew: "), text)),
    );
  }
  return { element, update };
}

function phasesSection() {
  const body = h("div", { class: "phases" });
  const row = (phase, stage) => [
    h("b", null, phase.name),
    meter(phase.fraction, series(stage)),
    h("span", { class: "number" }, `${Math.floor(100 * phase.fraction)}%`),
    h("span", { class: "muted" }, phase.status),
  ];
  return { element: card("Phases", body), update: () => fill(body, job.phases.map(row)) };
}

const tasks = tasksSection();
const sections = {
  heading: headingSection(),
  phases: phasesSection(),
  timeline: new Timeline(tasks.reveal),
  time: timeSection(),
  partitions: partitionsSection(),
  failures: failuresSection(),
  skipped: skippedSection(),
  tasks,
  counters: countersSection(),
  notes: notesSection(),
};

function take(news) {
  job = news;
  for (const row of news.rows) {
    const attempt = {};
    news.fields.forEach((field, at) => (attempt[field] = row[at]));
    if (attempt.state === "running" && !DATA.live) attempt.state = "stopped";
    attempts[attempt.id] = attempt;
  }
  for (const section of Object.values(sections)) section.update();
}

async function follow() {
  while (!job.outcome) {
    await new Promise((wake) => setTimeout(wake, following ? POLL_MILLISECONDS : 4 * POLL_MILLISECONDS));
    const news = await fetch(`state?since=${job.changes}`).then((reply) => reply.json()).catch(() => null);
    following = news !== null;
    if (news) take(news);
    else sections.heading.update();
  }
}

for (const [name, section] of Object.entries(sections)) section.element.id = name;
const shown = (...names) => names.map((name) => sections[name].element);
fill(
  main,
  shown("heading", "phases", "timeline"),
  h("div", { class: "columns" }, shown("partitions"), h("div", { class: "beside" }, shown("time", "counters"))),
  shown("failures", "skipped", "tasks", "notes"),
);
take(DATA);
if (DATA.live) follow();
