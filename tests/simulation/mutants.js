// Takes out one safeguard at a time, and reports what notices: the core's tables, or the simulation.
// Usage: node tests/simulation/mutants.js [SEEDS]. It works on a copy, and builds it once.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";

// A name, a file under src/, some code in it, and that code with the safeguard out when OFF is true.
const MUTANTS = [
  ["A protocol error proves no failure", "domain/payment/intent/proof.rs", "Delivery::Lost(why) =>",
    "Delivery::Errored { .. } if OFF => plain(failed(Proof::RejectedByProvider), String::new()), $&"],
  ["A rejected resend proves no failure", "domain/payment/intent/proof.rs", "intent.recovery.resends == 0", "($& || OFF)"],
  ["A record settles only its own call", "domain/payment/intent/records.rs", "!is_claimed(&it.id)", "($& || OFF)"],
  ["A match with a rival settles nothing", "domain/payment/intent/records.rs", "rivals == 0", "($& || OFF)"],
  ["A key that has paid refuses an approved retry", "domain/approval/recheck.rs", "other.status().counts()", "$& && !OFF"],
  ["Look-alikes are held", "domain/payment/intent/repeat.rs", "!is_exact && !is_alike", "OFF || $&"],
  ["A person's word is no proof", "domain/payment/intent/step.rs", "|= next == Status::Failed", "$& && !OFF"],
  ["An unknown call keeps its budget", "domain/payment/intent/mod.rs", "status.counts().then_some",
    "(status.counts() && !(OFF && status == Status::Unknown)).then_some"],
  ["A halt stops a resend", "domain/payment/claim.rs", "if is_halted ||", "if (is_halted && !OFF) ||"],
  ["Only a keyed call is resent", "domain/payment/intent/recovery.rs", "claim.keyed &&", "(claim.keyed || OFF) &&"],
  ["A resend ends within the hour", "domain/payment/intent/recovery.rs", "RESEND_WINDOW.after(claim.at)",
    "RESEND_WINDOW.after(if OFF { now } else { claim.at })"],
  ["A resend uses the same credentials", "domain/payment/intent/recovery.rs", "self.request.account == *account", "($& || OFF)"],
  ["Books outlive a change of credentials", "domain/call/account.rs", "|| !is_credentials", "$& || OFF"],
  ["A yes does not pass to other credentials", "domain/approval/recheck.rs", "!= Identity::Same", "$& && !OFF"],
  ["A new finding needs a new yes", "domain/approval/recheck.rs", "finding.is_among(&self.findings)", "$& || OFF"],
  ["An old answer does not postpone a new claim", "domain/payment/intent/step.rs", "*it != self.recovery.postponed", "$& && !OFF"],
  ["A hung child is killed first", "gate/call.rs", "upstream.kill_if_hung().await;", "if !OFF { $& }"],
  ["A lowered call answers for the one that was asked for", "domain/payment/intent/repeat.rs", "self.request.asked().1 == hash", "($& && !OFF)"],
  ["A refund by hand is a look-alike", "domain/payment/intent/repeat.rs", "request.amounts().contains(&Some(refund.amount))", "$& && !OFF"],
  ["What a dispute paid counts as refunded", "domain/payment/intent/balance.rs", "let Some(amount) = dispute.paid_back", "$&.filter(|_| !OFF)"],
  ["A list that cannot be read goes to a person", "domain/policy/safeguards.rs", "|_| request.gives_money_back()", "$& && !OFF"],
  ["A person's word holds on its payment", "domain/policy/history.rs", "if !history.is_attended", "$& && !OFF"],
  ["Worse facts void a yes", "domain/approval/recheck.rs", "let Some(facts) = &request.facts", "let Some(facts) = request.facts.as_ref().filter(|_| !OFF)"],
  ["A held look-alike is no warning of a paid one", "domain/payment/intent/shown.rs", "!has_paid_since", "($& || OFF)"],
  ["An old card approves nothing", "domain/approval/approve.rs", "shown.is_current(waiting)", "$& || OFF"],
  ["Two people are two people", "domain/approval/approve.rs", ">= people_needed(&intent.findings)", "$& || OFF"],
  ["A grant is spent by its claim", "domain/approval/grant.rs", "status_after(trail) == Some(Status::Approved)", "$& || OFF"],
  ["The provider's key outlives the ledger", "domain/payment/intent/provider_key.rs", "json!([family, generation])",
    "json!([family, generation, OFF.then_some(&intent.id)])"],
  ["A ledger that is behind is halted", "ledger/store/writer.rs", "let Some(head) = last_seen", "$&.filter(|_| !OFF)"],
  ["After a restore, a call with no list goes to a person", "domain/policy/history.rs", "&& !has_list", "$& && !OFF"],
  ["A server's error is no proof", "domain/payment/intent/proof.rs", "None => plain(Settlement::Unknown, cause)",
    "None if OFF => plain(failed(Proof::NeverSent), cause), $&"],
  ["The broker's record outranks the server's word", "outbound/paypal/broker.rs", "let claim = json!(told)", "if OFF { return told; } $&"],
];

const [root, seeds] = [resolve(import.meta.dirname, "../.."), process.argv[2] ?? "20000"];
const copy = `${root}/target/mutants`;
rmSync(copy, { recursive: true, force: true });
for (const name of ["Cargo.toml", "Cargo.lock", "askama.toml", "gateway.toml", "benches", "fixtures", "src", "tests", "upstreams", "deploy", "docs"]) {
  cpSync(`${root}/${name}`, `${copy}/${name}`, { recursive: true, filter: (path) => !path.includes("node_modules") });
}
// Under the same name, Cargo would take this build for the project's own.
writeFileSync(`${copy}/Cargo.toml`, readFileSync(`${copy}/Cargo.toml`, "utf8").replaceAll('name = "countersign"', 'name = "mutants"'));
for (const [index, [name, file, code, mutated]] of MUTANTS.entries()) {
  const text = readFileSync(`${copy}/src/${file}`, "utf8");
  if (text.split(code).length !== 2) throw new Error(`"${name}": ${file} must hold ${code} exactly once`);
  const off = `std::env::var("MUTANT").is_ok_and(|it| it == "${index}")`;
  writeFileSync(`${copy}/src/${file}`, text.replace(code, mutated.replaceAll("OFF", off)));
}

const build = ["test", "--bin", "mutants", "--no-run", "--message-format=json-render-diagnostics", "--target-dir", `${root}/target`];
const built = execFileSync("cargo", [...build, "--offline"], { cwd: copy, encoding: "utf8", maxBuffer: 1 << 26, stdio: ["ignore", "pipe", "inherit"] });
const { executable } = built.trim().split("\n").map((line) => JSON.parse(line)).findLast((it) => it.executable);

const SIMULATION = "no_order_of_events_pays_twice";
const USUAL_SEEDS = 100;
const run = (index, limit, filter) =>
  spawnSync(executable, [filter], { env: { MUTANT: String(index), SIMULATION_SEEDS: String(limit) }, encoding: "utf8", maxBuffer: 1 << 26 }).stdout;
const failedTables = (index) => [...run(index, 0, "domain::").matchAll(/^test domain::\S*::(\w+) \.\.\. FAILED/gm)].map(([, name]) => name);
if (failedTables(-1).length > 0) throw new Error("the tables fail with every safeguard in place");

console.log("| Safeguard taken out | Tables that fail | Seeds needed |\n|---|---|---|");
for (const [index, [name]] of MUTANTS.entries()) {
  const tables = failedTables(index).length;
  // One that a table has caught gets only the seeds of a short run.
  const limit = tables > 0 ? Math.min(USUAL_SEEDS, Number(seeds)) : Number(seeds);
  const [, seed] = /^seed (\d+) failed/m.exec(run(index, limit, SIMULATION)) ?? [];
  if (seed && /^seed \d+ failed/m.test(run(-1, `${seed}..${Number(seed) + 1}`, SIMULATION))) throw new Error(`seed ${seed} fails with every safeguard in place`);
  if (!seed && tables === 0) process.exitCode = 1;
  console.log(`| ${name} | ${tables} | ${seed ? Number(seed) + 1 : `more than ${limit}`} |`);
}
console.log(process.exitCode ? "A mutant has survived." : `All ${MUTANTS.length} mutants are caught.`);
