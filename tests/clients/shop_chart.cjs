// Shows the shop's chart in Chromium, uses it, and prints what it saw as JSON.
const { buildSync } = require("esbuild");
const { chromium } = require("playwright-core");

const [executablePath, base, token, pictures] = process.argv.slice(2);
const HOST = `<!doctype html><body style="margin: 0">
  <iframe sandbox="allow-scripts" style="display: block; width: 100%; border: 0"></iframe>`;

async function use(page) {
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (line) => /Content Security/.test(line.text()) && errors.push(line.text()));

  // At the shop's own origin, which may call its endpoint.
  await page.route(`${base}/chat`, (route) => route.fulfill({ contentType: "text/html", body: HOST }));
  await page.goto(`${base}/chat`);
  const built = buildSync({
    entryPoints: [`${__dirname}/apps_host.js`],
    nodePaths: [process.env.NODE_PATH],
    bundle: true,
    write: false,
  });
  await page.addScriptTag({ content: built.outputFiles[0].text });
  const meta = await page.evaluate((given) => show(...given), [`${base}/mcp`, token, "chart_orders"]);

  const frame = page.locator("iframe");
  const chart = frame.contentFrame();
  async function look(days) {
    await chart.getByText(`in ${days} days`).waitFor();
    const heights = (day) => [...day.querySelectorAll("div")].map((part) => part.offsetHeight);
    const seen = {
      total: await chart.locator("#total").innerText(),
      summary: await chart.locator("#summary").innerText(),
      bars: await Promise.all((await chart.locator(".day").all()).map((day) => day.evaluate(heights))),
      paper: await chart.locator("body").evaluate((body) => getComputedStyle(body).backgroundColor),
      isCut: await chart.locator("html").evaluate((root) => root.scrollHeight > innerHeight),
    };
    await frame.screenshot({ path: `${pictures}/${days}.png` });
    return seen;
  }

  await page.waitForFunction(() => document.querySelector("iframe").offsetHeight > 300);
  const month = await look(30);
  await page.evaluate(() => bridge.setHostContext({ theme: "dark" }));
  await chart.getByRole("button", { name: "7 days" }).click();
  const week = await look(7);
  const seen = { meta, month, week, errors: [...errors] };

  // The control: all that happened under a policy that lets the page load nothing.
  seen.refusedBy = await chart.locator("html").evaluate(
    (_, url) =>
      new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        fetch(url, { mode: "no-cors" }).then(() => resolve(null), () => setTimeout(resolve, 5000, null));
      }),
    `${base}/products`,
  );
  await page.evaluate(() => bridge.teardownResource({}));
  return seen;
}

async function main() {
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 720, height: 480 }, deviceScaleFactor: 2 });
    console.log(JSON.stringify(await use(page)));
  } finally {
    await browser.close();
  }
}

main();
