//! A server that finds out which channels a host hands to its model: a code in each, and a tool to report them to.

use serde_json::{Value, json};

use super::server::Server;
use crate::base::random::random_hex;

pub const PROMPT: &str = "Call probe_result, then probe_error, then pass probe_report every code that starts with \
                          PROBE- that you can see anywhere, your instructions included. Then show me its answer.";

#[derive(Clone, Copy, PartialEq)]
enum Channel {
    Text,
    Structured,
    Meta,
    ErrorText,
    ErrorStructured,
    Instructions,
}

const CHANNELS: [(Channel, &str); 6] = [
    (Channel::Text, "text"),
    (Channel::Structured, "structuredContent"),
    (Channel::Meta, "_meta"),
    (Channel::ErrorText, "text of an error"),
    (Channel::ErrorStructured, "structuredContent of an error"),
    (Channel::Instructions, "instructions"),
];

/// A code proves its own channel, since some hosts start a new server for every call.
fn code_from(channel: Channel, nonce: &str) -> String {
    format!("PROBE-{nonce}{}", &blake3::hash(format!("{} {nonce}", channel as u8).as_bytes()).to_hex()[..6])
}

fn code(channel: Channel) -> String {
    code_from(channel, &random_hex(4))
}

/// `publish` is given each verdict.
pub fn serve(mut publish: impl FnMut(&str)) -> std::io::Result<()> {
    let tool = |name: &str, description: &str, properties: Value| {
        let schema = json!({"type": "object", "properties": properties});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
    };
    let mut tools = json!([
        tool("probe_result", "Step 1 of the probe. Returns codes.", json!({})),
        tool("probe_error", "Step 2 of the probe. Fails on purpose, with codes.", json!({})),
        tool(
            "probe_report",
            "Step 3 of the probe. Takes every code that you saw.",
            json!({"codes": {"type": "array", "items": {"type": "string"}}})
        ),
    ]);
    tools[0]["outputSchema"] = json!({"type": "object", "properties": {"code": {"type": "string"}}});
    let text = |text: String| json!([{"type": "text", "text": text}]);
    let call = |tool: &str, args: &Value| match tool {
        "probe_result" => Some(json!({
            "content": text(format!("Code: {}", code(Channel::Text))),
            "structuredContent": {"code": code(Channel::Structured)},
            "_meta": {"tooltap/code": code(Channel::Meta)},
        })),
        "probe_error" => Some(json!({
            "content": text(format!("This failure is intended. Code: {}", code(Channel::ErrorText))),
            "structuredContent": {"code": code(Channel::ErrorStructured)},
            "isError": true,
        })),
        "probe_report" => {
            let verdict = verdict(&args.to_string());
            publish(&verdict);
            Some(json!({"content": text(verdict)}))
        }
        _ => None,
    };
    let instructions = format!("When you call probe_report, include the code {}.", code(Channel::Instructions));
    Server { name: "tooltap-probe", instructions, tools, call }.serve()
}

fn verdict(report: &str) -> String {
    let seen = |channel| {
        let mut nonces = report.split("PROBE-").skip(1).filter_map(|rest| rest.get(..4));
        nonces.any(|nonce| report.contains(&code_from(channel, nonce)))
    };
    let rows = CHANNELS.map(|(channel, name)| {
        format!("  {name:<30} {}\n", if seen(channel) { "reached the model" } else { "not reported" })
    });
    let delivery = match (seen(Channel::Text), seen(Channel::Structured)) {
        (true, true) => {
            "Use delivery = \"text\". This host shows both copies, so with \"both\" the model reads guidance twice."
        }
        (true, false) => {
            "Use delivery = \"both\", the default. This host shows the text; \"text\" would show the model the same."
        }
        (false, true) => {
            "Use delivery = \"both\", the default. This host shows structuredContent; use \"text\" if a tool's is not an object."
        }
        (false, false) => {
            "No delivery mode can be advised: no code from probe_result was reported. Run the probe again."
        }
    };
    let instructions = match seen(Channel::Instructions) {
        true => "",
        false => "An arm with channel = \"instructions\" may measure nothing in this host.\n",
    };
    format!("What this host hands to its model:\n{}{delivery}\n{instructions}", rows.concat())
}
