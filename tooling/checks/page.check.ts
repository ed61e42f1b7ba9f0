// The page at /, in headless Chromium from PATH or CHROMIUM. SCREENSHOT names a picture to write,
// and SCREENSHOTS a folder for pictures of several states at two widths.

/// <reference lib="dom" />
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { DEMO_MODEL, loadModel, type Engine } from "@moraine/engine";
import { serve, type ServeOptions, type Server } from "@moraine/server";
import { chromium, type Browser, type Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { image, projector, synthetic } from "../../packages/engine/test/model/support.ts";
import {
  type Script,
  scriptedEngine,
  type ScriptedOptions,
} from "../../packages/engine/test/support/scripted-engine.ts";

let browser: Browser;

beforeAll(async () => {
  const found = () => execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const executablePath = process.env.CHROMIUM ?? found();
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});
afterAll(() => browser.close());

async function start(engine: Engine, options?: ServeOptions): Promise<Server> {
  const server = await serve(engine, { port: 0, ...options });
  onTestFinished(async () => {
    await server.close(AbortSignal.abort());
    await engine.dispose();
  });
  return server;
}

/** Fails the test if the page throws, breaks its policy or asks anything of another address. */
async function open(url: string): Promise<Page> {
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await browser.newPage({ viewport: { width: 1200, height: 730 }, permissions });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.text().includes("Security Policy") && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

async function scripted(script: Script, options: ScriptedOptions & ServeOptions = {}) {
  const { engine, runtime } = await scriptedEngine(script, options);
  const server = await start(engine, options);
  return { server, runtime, page: await open(server.url) };
}

const answer = (content: string) => `hm\n</think>\n\n${content}`;
const ENDLESS = "word ".repeat(5000);
const portOf = ({ url }: Server) => Number(new URL(url).port);
const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();
const draftOf = (page: Page) => page.getByLabel("Message").inputValue();
const questionsOn = (page: Page) => page.locator(".user").allTextContents();

/** Checks that nothing sticks out of a phone's screen or a wide one. */
async function look(page: Page, name: string): Promise<void> {
  for (const width of [360, 1200]) {
    await page.setViewportSize({ width, height: 730 });
    const overflows = await page
      .locator("html, #scroller, aside")
      .evaluateAll((nodes) => nodes.map((node) => node.scrollWidth - node.clientWidth));
    expect(overflows).toEqual([0, 0, 0]);
    const folder = process.env.SCREENSHOTS;
    if (folder)
      await page.screenshot({ path: join(folder, `${name}-${width}.png`), fullPage: true });
  }
}

async function say(page: Page, text: string): Promise<void> {
  await page.getByLabel("Message").fill(text);
  await page.keyboard.press("Enter");
}

const textOf = (page: Page, selector: string) =>
  expect.poll(() => page.locator(selector).last().textContent(), { timeout: 30_000 });

test("chats with the demo model, and shows its rates, plan and experts", async () => {
  const engine = await loadModel(DEMO_MODEL, { device: "cpu", cacheSlots: 48 });
  const page = await open((await start(engine)).url);
  for (const word of ["a volcano", "a glacier", "a river"]) {
    await say(page, `What is ${word}?`);
    await textOf(page, ".content").toContain(word.slice(2));
    await textOf(page, ".note").toContain("generated");
  }
  await textOf(page, ".note").not.toContain("(0 cached)");
  await textOf(page, "#decode-rate").toMatch(/\d/);
  await textOf(page, "#hit-rate").toMatch(/\d%/);
  await textOf(page, "#plan").toContain(engine.plan.ram[0].name);

  const painted = () =>
    page.locator("canvas").evaluate((canvas: HTMLCanvasElement) => {
      const { data } = canvas.getContext("2d")!.getImageData(0, 0, canvas.width, canvas.height);
      return Array.from({ length: data.length / 4 }, (_, at) => Number(data[4 * at + 3] > 0));
    });
  await expect.poll(painted, { timeout: 5000 }).toEqual([...engine.expertMap().inSlot]);
  await textOf(page, "#state").toBe("idle");
  const near = engine.expertMap().inSlot.filter(Boolean).length;
  await textOf(page, "#experts-key").toMatch(
    RegExp(`${near} in a cache slot\\s*${80 - near} else`),
  );

  const keys = await page.locator(".legend > *").evaluateAll((nodes) =>
    nodes.map((node) => ({
      name: node.textContent!.replace(/ [\d.]+ .iB$/, ""),
      colour: getComputedStyle(node, "::before").backgroundColor,
    })),
  );
  const distinct = (values: string[]) => new Set(values).size;
  expect(distinct(keys.map(({ colour }) => colour))).toBe(distinct(keys.map(({ name }) => name)));
  await look(page, "demo");
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
});

describe("the server's state", () => {
  test("is told plainly when it stops, and no figure outlives a restart", async () => {
    const { page, server, runtime } = await scripted(answer("Hello"), { tokenDelay: 5 });
    await say(page, "Hi");
    await textOf(page, "#hit-rate").toBe("75.0%");
    runtime.script = ENDLESS;
    await say(page, "Go on");
    await textOf(page, ".reasoning").toContain("word");
    await textOf(page, "#hit-rate").toBe("–");
    await server.close(AbortSignal.abort());
    await textOf(page, ".note.cut").toContain("Cut off");
    await textOf(page, "#banner").toContain("The server cannot be reached");
    expect(await page.locator("dd").allTextContents()).toEqual(["–", "–", "–", "–"]);
    expect(await page.locator("#memory").isVisible()).toBe(false);
    await say(page, "Anyone?");
    await textOf(page, "#notice").toContain("cannot be reached");
    await look(page, "unreachable");

    await start((await scriptedEngine(answer("Back"))).engine, { port: portOf(server) });
    await textOf(page, "#state").toBe("idle");
    expect(await page.locator("#banner").isVisible()).toBe(false);
    await textOf(page, "#hit-rate").toBe("–");
    await press(page, "Send");
    await textOf(page, ".content").toContain("Back");
  });

  test("is told plainly when it freezes, and when it thaws", async () => {
    const { page } = await scripted("");
    await textOf(page, "#state").toBe("idle");
    await page.route("**/status", () => {});
    await textOf(page, "#banner").toContain("The server cannot be reached");
    await page.unroute("**/status");
    await textOf(page, "#state").toBe("idle");
  });

  test("shows the load's progress, and then the model", async () => {
    const { engine } = await scriptedEngine("");
    const probe = await serve(engine, { port: 0 });
    await probe.close();
    let page!: Page;
    await using _ = await serve(
      async (report) => {
        report({ phase: "loading", done: 2 ** 30, total: 2 ** 32 });
        page = await open(probe.url);
        await textOf(page, "#banner").toContain("Loading the model: 1.0 GiB of 4.0 GiB");
        expect(await page.getByRole("progressbar").getAttribute("value")).toBe("0.25");
        await look(page, "loading");
        return engine;
      },
      { port: portOf(probe) },
    );
    await textOf(page, "#model").toContain("scripted");
    expect(await page.locator("#banner").isVisible()).toBe(false);
  });
});

describe("what is shown is what is sent", () => {
  test("after a double click on Send, which keeps the keyboard in the box", async () => {
    const { page, runtime } = await scripted(answer("Hello"), { readDelay: 100 });
    await page.getByLabel("Message").fill("First");
    await page.getByRole("button", { name: "Send" }).dblclick();
    await textOf(page, ".note").toContain("generated");
    await page.keyboard.type("Second\n");
    await expect
      .poll(() => runtime.prompts[1], { timeout: 30_000 })
      .toMatch(/First.*Hello.*Second/s);
    expect(await questionsOn(page)).toEqual(["First", "Second"]);
  });

  test("after Stop: a reply's start stays, and a question with no reply goes back", async () => {
    const { page, runtime } = await scripted(ENDLESS, { tokenDelay: 5 });
    await say(page, "Kept");
    await textOf(page, ".reasoning").toContain("word word");
    await textOf(page, "#state").toBe("generating");
    await textOf(page, "#decode-rate").toMatch(/\d/);
    await press(page, "Stop");
    await textOf(page, ".note.cut").toBe("Stopped.");
    await textOf(page, "#state").toBe("idle");
    const shown = (await page.locator(".reasoning").textContent())!;

    await page.route("**/completions", () => {}, { times: 1 });
    await say(page, "Taken back");
    await press(page, "Stop");
    expect([await questionsOn(page), await draftOf(page)]).toEqual([["Kept"], "Taken back"]);

    await say(page, "Last");
    const sent = expect.poll(() => runtime.prompts[1], { timeout: 30_000 });
    await sent.toContain(`<think>\n${shown.trim()}\n</think>`);
    expect(runtime.prompts[1]).toMatch(/Kept.*Last/s);
    expect(runtime.prompts[1]).not.toContain("Taken back");
  });
});

test("a reload keeps the chat, the draft and the way back from New chat", async () => {
  const { page, runtime } = await scripted(answer("**Hello**"), { tokenDelay: 5 });
  await say(page, "First");
  await textOf(page, ".note").toContain("generated");
  runtime.script = ENDLESS;
  await say(page, "Second");
  await textOf(page, ".reasoning").toContain("word");
  await page.getByLabel("Message").fill("Half a thou");
  await page.reload();
  await textOf(page, ".note.cut").toContain("Cut off");
  await textOf(page, ".content strong").toBe("Hello");
  expect(await draftOf(page)).toBe("Half a thou");

  await press(page, "New chat");
  await press(page, "New chat");
  await page.reload();
  expect(await questionsOn(page)).toEqual([]);
  await look(page, "undo");
  await press(page, "Undo new chat");
  await say(page, "Third");
  await expect.poll(() => runtime.prompts[2], { timeout: 30_000 }).toMatch(/First.*Second.*Third/s);
});

test("a wrong key is told beside the box, also after a reload, and the question is kept", async () => {
  const { page } = await scripted(answer("Hello"), { apiKey: "right" });
  const offer = async (key: string) => {
    await page.getByLabel("API key").fill(key);
    await page.keyboard.press("Enter");
  };
  await say(page, "Hi");
  await textOf(page, "#notice").toContain("needs its API key");
  await offer("wrong");
  await textOf(page, "#key-problem").toBe("That key is wrong.");
  await offer("“right”");
  await page.reload();
  await textOf(page, "#key-problem").toContain("curly quotes");
  await look(page, "key");
  await offer("right");
  await textOf(page, "#state").toBe("idle");
  await page.keyboard.press("Enter");
  await textOf(page, ".content").toContain("Hello");
});

test("marks a reply that is queued, and one that the context cut off", async () => {
  const { page, server, runtime } = await scripted(ENDLESS, { context: 400 });
  let release!: () => void;
  const held = new Promise<void>((resolve) => (release = resolve));
  runtime.script = () => held.then(() => ENDLESS);
  onTestFinished(release);
  const body = JSON.stringify({ prompt: "Someone else's", max_tokens: 1 });
  const other = fetch(`${server.url}/v1/completions`, { method: "POST", body });
  await textOf(page, "#state").toBe("generating");
  await say(page, "Mine");
  await textOf(page, ".note").toContain("Queued");
  release();
  await other;
  await textOf(page, ".note.cut").toMatch(/^Cut off at the limit.* generated$/);
});

describe("a reply's text", () => {
  test("is Markdown, with code that can be copied", async () => {
    const code = `def greet(name):  # <b>\n    return "${"long ".repeat(40)}" + name`;
    const table = "| Pack | GB |\n| --- | ---: |\n| Q2_0 | 66 |";
    const list = `- one, with \`code\`\n- ${"x".repeat(200)}`;
    const text = [
      "## Title",
      "A [link](https://example.com).",
      list,
      table,
      `\`\`\`python\n${code}\n\`\`\``,
    ];
    const { page } = await scripted(answer(text.join("\n\n")));
    await say(page, "Show me");
    await textOf(page, ".note").toContain("generated");
    await textOf(page, ".content h2").toBe("Title");
    await textOf(page, ".content td.right").toBe("66");
    await textOf(page, ".hljs-keyword").toBe("return");
    await look(page, "markdown");
    await press(page, "Copy");
    await textOf(page, ".code button").toBe("Copied");
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(code);
  });

  test("never becomes HTML, a picture or a script", async () => {
    const markup = '<b>bold</b><img src="page/none">';
    const more = `![a](page/none) [b](javascript:void(0))\n\n\`\`\`html\n${markup}\n\`\`\``;
    const { page } = await scripted(`${markup}\n</think>\n\n${markup}\n\n${more}`);
    await say(page, markup);
    await textOf(page, ".note").toContain("generated");
    for (const part of [".user", ".reasoning", ".block:first-child p", "pre"]) {
      await textOf(page, part).toContain(markup);
    }
    expect(await page.locator("#turns :is(b, img, [href^=javascript])").count()).toBe(0);
  });
});

describe("a picture", () => {
  /** As a browser hands over a screenshot or a file. */
  const give = (page: Page, how: "paste" | "drop", bytes: Buffer, type = "image/png") =>
    page.evaluate(
      (given) => {
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(given.bytes)], "shot", { type: given.type }));
        const init = { bubbles: true, clipboardData: files, dataTransfer: files };
        document.body.dispatchEvent(
          given.how === "paste" ? new ClipboardEvent("paste", init) : new DragEvent("drop", init),
        );
      },
      { how, bytes: [...bytes], type },
    );

  test("is pasted or dropped, can be removed, is sent, and outlasts a reload", async () => {
    const engine = await loadModel(await synthetic(), {
      device: "cpu",
      context: 160,
      mmproj: await projector(),
    });
    const page = await open((await start(engine)).url);
    const chat = vi.spyOn(engine, "chat");
    const [wide, tall] = [await image(400, 100), await image(64, 128)];
    await give(page, "drop", wide.data, "application/pdf");
    await textOf(page, "#notice").toContain("shot is not a PNG");
    for (const { data } of [tall, wide]) await give(page, "drop", data);
    await give(page, "paste", tall.data);
    await expect.poll(() => page.locator("#attachments img").count()).toBe(3);
    await press(page, "Remove picture 1");
    await page.reload();
    await look(page, "attached");
    await say(page, "What are these?");
    await textOf(page, ".note").toContain("generated");
    const sent = [wide, tall].map(({ data }) => ({
      data: `data:image/png;base64,${data.toString("base64")}`,
    }));
    expect(chat.mock.lastCall![0].messages[0].content).toMatchObject([
      ...sent,
      { text: "What are these?" },
    ]);
    await page.reload();
    expect(await page.locator(".user img").count()).toBe(2);
    expect(await page.locator("#attachments img").count()).toBe(0);
    await look(page, "pictures");
  });

  test("is turned down by a model that cannot see", async () => {
    const { page } = await scripted(answer("Hi"));
    await page.locator("#memory").waitFor();
    await give(page, "paste", (await image(8, 8)).data);
    await textOf(page, "#notice").toContain("no image projector");
  });
});
