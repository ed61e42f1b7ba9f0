// The page at /, in headless Chromium from PATH or CHROMIUM. SCREENSHOT names a picture to write.

/// <reference lib="dom" />
import { execFileSync } from "node:child_process";
import { DEMO_MODEL, loadModel, type Engine } from "@moraine/engine";
import { serve, type ServeOptions } from "@moraine/server";
import { chromium, type Browser, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { scriptedEngine } from "../../packages/engine/test/support/scripted-engine.ts";

let browser: Browser;

beforeAll(async () => {
  const found = () => execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const executablePath = process.env.CHROMIUM ?? found();
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});
afterAll(() => browser.close());

/** Fails the test if the page throws, breaks its policy or asks anything of another address. */
async function open(engine: Engine, options?: ServeOptions): Promise<Page> {
  const server = await serve(engine, { port: 0, ...options });
  const page = await browser.newPage({ viewport: { width: 1180, height: 730 } });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.text().includes("Security Policy") && faults.push(line.text()));
  page.on(
    "request",
    (request) => request.url().startsWith(server.url) || faults.push(request.url()),
  );
  onTestFinished(async () => {
    await page.close();
    await server.close(AbortSignal.abort());
    await engine.dispose();
    expect(faults).toEqual([]);
  });
  await page.goto(server.url);
  return page;
}

async function say(page: Page, text: string): Promise<void> {
  await page.getByLabel("Message").fill(text);
  await page.keyboard.press("Enter");
}

const textOf = (page: Page, selector: string) =>
  expect.poll(() => page.locator(selector).last().textContent(), { timeout: 30_000 });

test("chats with the demo model, and shows its rates, plan and experts", async () => {
  const engine = await loadModel(DEMO_MODEL, { device: "cpu", cacheSlots: 48 });
  const page = await open(engine);
  for (const word of ["a volcano", "a glacier", "a river"]) {
    await say(page, `What is ${word}?`);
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
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
});

test("shows the model's markup as text", async () => {
  const markup = '<b>bold</b><img src="page/none">';
  const page = await open((await scriptedEngine(`${markup}\n</think>\n\n${markup}`)).engine);
  await say(page, markup);
  for (const part of [".user", ".reasoning", ".content"]) await textOf(page, part).toBe(markup);
  expect(await page.locator("#turns b, #turns img").count()).toBe(0);
});

test("streams, and Stop stops the model", async () => {
  const page = await open((await scriptedEngine("word ".repeat(5000), { tokenDelay: 5 })).engine);
  await say(page, "Go");
  await textOf(page, ".reasoning").toContain("word word");
  await textOf(page, "#state").toBe("generating");
  await expect.poll(() => page.locator(".reasoning").isVisible()).toBe(true);
  await textOf(page, "#decode-rate").toMatch(/\d/);
  await page.getByRole("button", { name: "Stop" }).click();
  await textOf(page, "#state").toBe("idle");
});

test("asks for the key, and keeps a question that was refused", async () => {
  const page = await open((await scriptedEngine("hm\n</think>\n\nHello")).engine, {
    apiKey: "right",
  });
  await say(page, "Hi");
  await textOf(page, ".note").toBe("needs an API key");
  for (const [key, state] of [
    ["wrong", "the API key is wrong"],
    ["right", "idle"],
  ]) {
    await page.getByLabel("API key").fill(key);
    await page.keyboard.press("Enter");
    await textOf(page, "#state").toBe(state);
  }
  await page.getByRole("button", { name: "Send" }).click();
  await textOf(page, ".content").toBe("Hello");
});
