// Charts of bytes over steps. They are drawn on canvases, which stay quick with many thousands of
// buffers, and they share one range of steps, so that zooming one zooms them all.

const MARGIN = { left: 72, right: 8, top: 16, bottom: 20 };
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

function formatBytes(bytes) {
  const power = bytes < 1 ? 0 : Math.floor(Math.log2(bytes) / 10);
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${UNITS[power]}`;
}

function themeColor(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Returns the multiples of `stride` within a range. */
function multiples(stride, [low, high]) {
  const values = [];
  for (let value = Math.ceil(low / stride) * stride; value <= high; value += stride) values.push(value);
  return values;
}

function showTooltip(event, text) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  tooltip.style.left = "0";
  const place = (at, size, room) => `${Math.max(0, at + size + 24 < room ? at + 12 : at - size - 12)}px`;
  tooltip.style.top = place(event.clientY, tooltip.offsetHeight, innerHeight);
  tooltip.style.left = place(event.clientX, tooltip.offsetWidth, innerWidth);
}

/** The steps that a group of charts shows. */
class View {
  constructor(entry) {
    this.entry = entry;
    this.charts = [];
    this.reset();
  }

  reset() {
    this.steps = [0, Math.max(1, this.entry.profile.length)];
    for (const chart of this.charts) chart.bytes = [0, chart.maxBytes];
  }

  draw() {
    for (const chart of this.charts) chart.draw();
  }
}

/** Axes, zooming and the tooltip. A subclass has `paint(context)` and `describe(step, byte)`. */
class Chart {
  constructor(view, label, maxBytes, height) {
    this.view = view;
    this.maxBytes = Math.max(1, maxBytes);
    this.bytes = [0, this.maxBytes];
    this.canvas = document.createElement("canvas");
    this.canvas.style.height = `${height}px`;
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", label);
    view.charts.push(this);

    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.dragStart = [event.offsetX, event.offsetY];
    };
    this.canvas.onpointermove = (event) => (this.dragStart ? this.drag(event) : this.hover(event));
    this.canvas.onpointerup = (event) => this.zoom(event);
    this.canvas.onpointercancel = () => (this.dragStart = null);
    this.canvas.onpointerleave = (event) => showTooltip(event, null);
    this.canvas.ondblclick = () => {
      view.reset();
      view.draw();
    };
  }

  x(step) {
    const [low, high] = this.view.steps;
    return MARGIN.left + ((step - low) / (high - low)) * this.width;
  }

  y(byte) {
    const [low, high] = this.bytes;
    return MARGIN.top + ((high - byte) / (high - low)) * this.height;
  }

  /** Returns the step and the byte that are nearest to a pixel. */
  locate(x, y) {
    const within = ([low, high], part) => low + Math.min(1, Math.max(0, part)) * (high - low);
    return [
      within(this.view.steps, (x - MARGIN.left) / this.width),
      within(this.bytes, 1 - (y - MARGIN.top) / this.height),
    ];
  }

  hover(event) {
    const [step, byte] = this.locate(event.offsetX, event.offsetY);
    showTooltip(event, event.offsetX >= MARGIN.left && this.describe(Math.floor(step), byte));
  }

  drag(event) {
    const [x, y] = this.dragStart;
    showTooltip(event, null);
    this.draw();
    const context = this.canvas.getContext("2d");
    context.strokeStyle = themeColor("ink");
    context.strokeRect(x, y, event.offsetX - x, event.offsetY - y);
  }

  /** Zooms to the dragged box, along each axis on which it is more than a slip of the hand. */
  zoom(event) {
    if (!this.dragStart) return;
    const [x, y] = this.dragStart;
    this.dragStart = null;
    const [from, to] = [this.locate(x, y), this.locate(event.offsetX, event.offsetY)];
    const range = (axis) => {
      const low = Math.floor(Math.min(from[axis], to[axis]));
      return [low, Math.max(low + 1, Math.ceil(Math.max(from[axis], to[axis])))];
    };
    if (Math.abs(event.offsetX - x) > 8) this.view.steps = range(0);
    if (Math.abs(event.offsetY - y) > 8) this.bytes = range(1);
    this.view.draw();
  }

  draw() {
    const { canvas } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    this.width = canvas.clientWidth - MARGIN.left - MARGIN.right;
    this.height = canvas.clientHeight - MARGIN.top - MARGIN.bottom;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    this.drawAxes(context);

    context.save();
    context.beginPath();
    context.rect(MARGIN.left, MARGIN.top, this.width, this.height);
    context.clip();
    this.paint(context);
    context.restore();

    const peak = this.x(this.view.entry.peak_step + 0.5);
    if (peak < MARGIN.left) return;
    context.fillStyle = themeColor("peak");
    context.fillRect(peak - 0.5, MARGIN.top, 1, this.height);
    context.fillText("peak", peak, MARGIN.top / 2);
  }

  drawAxes(context) {
    context.fillStyle = themeColor("panel");
    context.fillRect(MARGIN.left, MARGIN.top, this.width, this.height);
    context.fillStyle = themeColor("faint");

    const bytesApart = ((this.bytes[1] - this.bytes[0]) * 26) / this.height;
    context.textAlign = "right";
    for (const byte of multiples(2 ** Math.max(0, Math.ceil(Math.log2(bytesApart))), this.bytes))
      context.fillText(formatBytes(byte), MARGIN.left - 6, this.y(byte));

    const [first, end] = this.view.steps;
    const stepsApart = Math.max(1, ((end - first) * 50) / Math.max(1, this.width));
    const decade = 10 ** Math.floor(Math.log10(stepsApart));
    const stride = decade * [1, 2, 5, 10].find((factor) => factor * decade >= stepsApart);
    context.textAlign = "center";
    for (const step of multiples(stride, [first, end - 1]))
      context.fillText(step, this.x(step + 0.5), MARGIN.top + this.height + MARGIN.bottom / 2);
  }
}

/** The bytes in use at each step. */
class UsageChart extends Chart {
  constructor(view) {
    super(view, "Bytes in use at each step", 1.05 * view.entry.peak_bytes, 140);
  }

  /** A branch or a loop uses nothing itself: its bodies are the steps after it. */
  bytesAt(step) {
    const { profile } = this.view.entry;
    const hasBodies = profile[step + 1]?.depth > profile[step].depth;
    return hasBodies ? profile[step].before_bytes : profile[step].peak_bytes;
  }

  paint(context) {
    const { profile } = this.view.entry;
    context.beginPath();
    context.moveTo(this.x(0), this.y(0));
    for (const step of profile.keys()) {
      context.lineTo(this.x(step), this.y(this.bytesAt(step)));
      context.lineTo(this.x(step + 1), this.y(this.bytesAt(step)));
    }
    context.lineTo(this.x(profile.length), this.y(0));
    context.fillStyle = context.strokeStyle = themeColor("accent");
    context.stroke();
    context.globalAlpha = 0.25;
    context.fill();
  }

  describe(step) {
    const entry = this.view.entry.profile[step];
    if (!entry) return null;
    const [before, peak, after] = [entry.before_bytes, entry.peak_bytes, entry.after_bytes].map(formatBytes);
    return `Step ${step}: ${entry.op}\n${entry.location}\n${before} before, ${peak} during, ${after} after`;
  }
}

/** One arena: each buffer is a rectangle over its steps and its bytes. */
class ArenaChart extends Chart {
  constructor(view, name, pool, buffers) {
    super(view, `Buffers of pool ${name} by step and offset`, pool.bytes, buffers.length > 200 ? 440 : 280);
    this.buffers = buffers;
    // The golden angle keeps the hues of successive source lines far apart.
    this.hues = new Map();
    for (const { location } of buffers)
      if (!this.hues.has(location)) this.hues.set(location, (215 + this.hues.size * 137.5) % 360);
  }

  paint(context) {
    context.strokeStyle = themeColor("paper");
    for (const buffer of this.buffers) {
      const top = this.y(buffer.offset + buffer.bytes);
      const height = this.y(buffer.offset) - top;
      for (const [first, end] of buffer.live) {
        const left = this.x(first);
        const width = this.x(end) - left;
        context.fillStyle = `hsl(${this.hues.get(buffer.location)} 55% 68%)`;
        context.fillRect(left, top, Math.max(width, 0.75), Math.max(height, 0.75));
        if (width > 3 && height > 3) context.strokeRect(left, top, width, height);
        if (height < 14 || width < 8 + 6.5 * buffer.type.length) continue;
        context.fillStyle = "#1c2330";
        context.fillText(buffer.type, left + width / 2, top + height / 2);
      }
    }
  }

  describe(step, byte) {
    // A buffer thinner than a pixel can be pointed at too.
    const pixel = (this.bytes[1] - this.bytes[0]) / this.height;
    const live = this.buffers.filter((buffer) => isLiveAt(buffer, step));
    const near = (slack) => live.find(({ offset, bytes }) => offset - slack <= byte && byte < offset + bytes + slack);
    const buffer = near(0) ?? near(2 * pixel);
    if (!buffer) return null;
    const size = `${buffer.type}, ${formatBytes(buffer.bytes)} at offset ${buffer.offset}`;
    return `${size}\n${buffer.location}\nLive in steps ${formatLifetime(buffer)}`;
  }
}

function isLiveAt(buffer, step) {
  return buffer.live.some(([first, end]) => first <= step && step < end);
}

function formatLifetime(buffer) {
  return buffer.live.map(([first, end]) => (end - first > 1 ? `${first}–${end - 1}` : first)).join(", ");
}
