"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Names come from the traced process, so they only ever become text nodes.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const count = (n) => n.toLocaleString("en-US");

function duration(ns) {
  const units = ["ns", "µs", "ms", "s"];
  for (; ns >= 999.5 && units.length > 1; ns /= 1000) units.shift();
  return `${Number(ns.toFixed(ns < 9.95 ? 1 : 0))} ${units[0]}`;
}

function clock(data, ns, digits = 3) {
  const micros = Math.floor((data.clock + ns) / 1e3 + 864e8) % 864e8;
  return new Date(micros / 1e3).toISOString().slice(11, 19) + "." + String(micros % 1e6).padStart(6, "0").slice(0, digits);
}

// within returns each row's part in the steps from first to last, most time first.
function within(data, first, last) {
  const parts = [];
  for (const row of data.rows) {
    const part = { ...row, count: 0, total: 0, worst: 0, delays: [] };
    for (const [step, n, total, took, at] of row.slices) {
      if (step < first || step > last) continue;
      // A delay is counted in its first step, so one that reaches into the span has not been.
      const inside = Math.min(at + took, (last + 1) * data.step) - Math.max(at, first * data.step);
      part.count += n + (step === first && step > 0 && at < first * data.step ? 1 : 0);
      part.total += total;
      part.worst = Math.max(part.worst, inside);
      part.delays.push({ thread: row.thread, what: row.what, site: row.site, reason: row.reason, at, took, blocker: row.blockers?.[step] });
    }
    if (part.delays.length) parts.push({ ...part, count: Math.max(1, part.count) });
  }
  return parts.sort((x, y) => y.total - x.total);
}

function sums(parts, keyOf) {
  const groups = new Map();
  for (const part of parts) {
    const names = keyOf(part), key = JSON.stringify(names);
    if (!groups.has(key)) groups.set(key, { names, count: 0, total: 0, worst: 0, parts: [] });
    const sum = groups.get(key);
    sum.count += part.count;
    sum.total += part.total;
    sum.worst = Math.max(sum.worst, part.worst);
    sum.parts.push(part);
  }
  return [...groups.values()].sort((x, y) => y.total - x.total);
}

const figures = (sum) => [...sum.names, duration(sum.total), count(sum.count), duration(sum.worst)];

function reasons(sum) {
  const large = sums(sum.parts, (part) => [part.reason]).filter((reason) => reason.names[0] && reason.total >= sum.total / 20);
  return large.map((reason) => `${reason.names[0]} ${duration(reason.total)}`).join(", ");
}

function longest({ data, parts, from, to }) {
  const inside = (delay) => Math.min(delay.at + delay.took, to) - Math.max(delay.at, from);
  const delays = new Map([...parts.flatMap((part) => part.delays), ...data.delays].map((delay) => [`${delay.at} ${delay.thread}`, delay]));
  return [...delays.values()].filter((delay) => inside(delay) > 0).sort((x, y) => inside(y) - inside(x));
}

// faultedBuffers returns the rows of the buffers on which a fault began in the span, worst first.
function faultedBuffers({ data, first, last }) {
  const most = 20;
  const add = (x, y) => x.map((n, i) => n + y[i]), none = [0, 0, 0];
  const buffers = data.buffers.map((buffer) => ({
    ...buffer, sum: buffer.slices.filter(([step]) => step >= first && step <= last).map((slice) => slice.slice(1)).reduce(add, none),
  })).filter(({ sum }) => sum[0] + sum[1] > 0).sort(({ sum: x }, { sum: y }) => y[1] - x[1] || y[2] - x[2] || y[0] - x[0]);
  const rest = buffers.splice(most);
  if (rest.length) buffers.push({ name: "… and the rest", sum: rest.map(({ sum }) => sum).reduce(add, none) });
  return buffers.map(({ name, of, sum: [setup, datapath, stall] }) => [name, of, count(setup), count(datapath), stall ? duration(stall) : ""]);
}

const hasAllTime = (data) => !data.partial;

// tables has the titles and the rows of each table for a span, and what those need of the page's data.
const tables = {
  buffers: { needs: (data) => data.buffers, titles: ["buffer", "of", "setup", "datapath", "stall"], rows: faultedBuffers },
  kinds: {
    needs: hasAllTime, titles: ["time lost in", "total", "count", "worst", "reasons"],
    rows: ({ parts }) => sums(parts, (part) => [part.what]).map((sum) => [...figures(sum), reasons(sum)]),
  },
  threads: {
    needs: hasAllTime, titles: ["thread", "total", "count", "worst"],
    rows: ({ parts }) => sums(parts, (part) => [part.thread]).slice(0, 10).map(figures),
  },
  sites: {
    needs: hasAllTime, titles: ["call site", "what", "total", "count", "worst"],
    rows: ({ parts }) => sums(parts, (part) => [part.site || "(no stack)", part.what]).slice(0, 10).map(figures),
  },
  delays: {
    titles: ["longest delays", "took", "what", "reason", "thread", "memory", "call site", "waited for"],
    rows: (span) => longest(span).slice(0, 10).map((d) =>
      [clock(span.data, d.at, 6), (d.unfinished ? "≥ " : "") + duration(d.took), d.what, d.reason, d.thread, d.memory, d.site, d.blocker]),
  },
};

function table(titles, rows) {
  if (!rows.length) return element("p", "quiet", "Nothing in this span.");
  const columns = [...titles.keys()].filter((i) => rows.some((row) => row[i]));
  const line = (tag, texts) => element("tr", "", ...columns.map((i) =>
    element(tag, ["total", "count", "worst", "took", "setup", "datapath", "stall"].includes(titles[i]) ? "right" : "", texts[i] ?? "")));
  return element("div", "scroll", element("table", "", element("thead", "", line("th", titles)), element("tbody", "", ...rows.map((row) => line("td", row)))));
}

// narrowFindings hides those that lie outside the span, and a fix that is left without any.
function narrowFindings(section, { data, from, to }) {
  let isShown = false, any = false;
  for (const text of all("dd", section)) {
    const label = text.previousElementSibling, isFix = label.textContent === "fix";
    const timed = data.findings.filter((finding) => finding.text === text.textContent);
    const show = isFix ? isShown : !timed.length || timed.some((finding) => finding.first <= to && finding.last >= from);
    text.hidden = label.hidden = !show;
    isShown = !isFix && (isShown || show);
    any ||= show;
  }
  if (!any) section.append(element("p", "quiet made", "Nothing in this span."));
}

// narrow shows the tables for a span, or for the whole trace if there is none.
function narrow(span) {
  for (const made of all(".made")) made.remove();
  for (const section of all("main section:not(.chart)")) {
    for (const part of all("[hidden]", section)) part.hidden = false;
    if (!span) continue;
    const name = section.dataset.block, recipe = tables[name];
    const narrows = name === "findings" || (recipe && (!recipe.needs || recipe.needs(span.data)));
    section.querySelector("h2").append(element("span", "made scope" + (narrows ? " within" : ""), narrows ? span.label : "whole trace"));
    if (name === "findings") {
      narrowFindings(section, span);
    } else if (narrows) {
      for (const part of all(":scope > :not(h2)", section)) part.hidden = true;
      section.append(element("div", "made", table(recipe.titles, recipe.rows(span))));
    }
  }
}

// describe says what a lane has in some steps.
function describe(data, lane, first, last) {
  const from = first * data.step, to = (last + 1) * data.step;
  const lines = data.findings.filter((f) => f.lane === lane && f.first <= to && f.last >= from).slice(0, 3).map((f) => `${f.severity} ${f.text}`);
  const parts = within(data, first, last).filter((part) => part.lane === lane);
  for (const part of parts.slice(0, 5)) {
    const worst = part.delays.reduce((x, y) => (y.took > x.took ? y : x));
    const took = part.count > 1 ? `${count(part.count)} × ${part.what}, ${duration(part.total)}` : `${part.what}, ${duration(worst.took)}`;
    lines.push(took + (part.site && ` from ${part.site}`) + (worst.blocker ? `: waited for ${worst.blocker}` : part.reason && `: ${part.reason}`));
  }
  if (parts.length > 5) lines.push(`… and ${parts.length - 5} more`);
  return lines.length ? [`${clock(data, from)}, for ${duration(to - from)}`, ...lines].join("\n") : "";
}

const tip = document.getElementById("tip");

function showTip(text, event) {
  tip.textContent = text;
  tip.hidden = !text;
  if (!text) return;
  const below = event.clientY + 16 + tip.offsetHeight < innerHeight;
  tip.style.left = Math.max(8, Math.min(event.clientX + 12, document.documentElement.clientWidth - tip.offsetWidth - 8)) + "px";
  tip.style.top = (below ? event.clientY + 16 : Math.max(0, event.clientY - 12 - tip.offsetHeight)) + "px";
}

const charts = all(".chart").map((section) => ({ section, data: JSON.parse(section.dataset.chart) }));

// select marks the same steps on each timeline. A page that compares two runs gets their sums, and keeps its tables.
function select(first, last) {
  for (const { section, data } of charts) {
    const box = section.querySelector(".selection"), [text, button] = section.querySelector(".span").children;
    text.dataset.hint ??= text.textContent;
    box.hidden = button.hidden = first === undefined;
    if (first === undefined) {
      text.textContent = text.dataset.hint;
      narrow();
      continue;
    }
    const from = first * data.step, to = Math.min((last + 1) * data.step, data.length), parts = within(data, first, last);
    box.style.left = (100 * from) / data.length + "%";
    box.style.width = (100 * (to - from)) / data.length + "%";
    const label = `${clock(data, from)} to ${clock(data, to)}`, lost = parts.reduce((sum, part) => sum + part.total, 0);
    // A time of day names the moment that is nearest to the start.
    const flag = (ns) => (data.from + to < 4e13 ? clock(data, ns, 6) : (data.from + ns) / 1e9 + "s");
    text.replaceChildren(element("b", "", `${label}: ${data.partial ? "at least " : ""}${duration(lost)} lost in ${duration(to - from)}.`),
      " For all of the report: ", element("code", "", `qtrace report FILE --from ${flag(from)} --to ${flag(to)}`));
    if (charts.length === 1) narrow({ data, parts, first, last, from, to, label });
  }
}

for (const { section, data } of charts) {
  const tracks = section.querySelector(".tracks");
  let start; // where the pointer went down
  const stepAt = (x) => {
    const box = section.querySelector(".cover").getBoundingClientRect();
    return Math.floor(Math.max(0, Math.min(((x - box.left) / box.width) * data.length, data.length - 1)) / data.step);
  };
  const hover = (event) => {
    const lane = event.target.closest(".lane"), reach = 3; // pixels, since a step can be narrower than one
    showTip(lane ? describe(data, Number(lane.dataset.lane), stepAt(event.clientX - reach), stepAt(event.clientX + reach))
      : (event.target.closest("[data-tip]")?.dataset.tip ?? ""), event);
  };
  tracks.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && event.target.closest(".track")) start = { x: event.clientX, dragged: false };
    hover(event); // a finger cannot hover
  });
  tracks.addEventListener("pointermove", (event) => start?.dragged || hover(event));
  tracks.addEventListener("pointerleave", (event) => event.pointerType === "touch" || showTip(""));
  addEventListener("pointermove", (event) => {
    if (!start || !(start.dragged ||= Math.abs(event.clientX - start.x) > 3)) return;
    showTip("");
    select(stepAt(Math.min(start.x, event.clientX)), stepAt(Math.max(start.x, event.clientX)));
  });
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (start = undefined));
  section.querySelector(".span button").addEventListener("click", () => select());
}
addEventListener("keydown", (event) => event.key === "Escape" && select());
addEventListener("scroll", () => showTip(""));

for (const graph of all(".flames")) {
  graph.addEventListener("click", (event) => {
    let frame = event.target.closest("button")?.parentElement;
    if (!frame) return;
    // A second click goes back to the scale that the two sides of a comparison share.
    const again = frame.classList.contains("zoomed") && !frame.querySelector(".zoomed");
    for (const zoomed of all(".zoomed", graph)) zoomed.classList.remove("zoomed");
    for (; frame && !again; frame = frame.parentElement.closest(".frame")) frame.classList.add("zoomed");
  });
  graph.addEventListener("toggle", () => {
    const at = all(".flames", graph.parentElement).indexOf(graph);
    for (const side of all(".side")) all(".flames", side)[at].open = graph.open;
  });
}
