//! Model APIs as they are on the wire: OpenAI's Chat Completions and Responses, and Anthropic's Messages.

use std::collections::HashMap;

use super::json::{Edit, Json, Kind, quote};

/// The one stop reason that is the same in every API.
pub const REFUSAL: &str = "refusal";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

/// A tool's result, as a request hands it to the model.
pub struct ToolResult<'a> {
    pub id: String,
    /// `None` if the request does not hold the call.
    pub tool: Option<String>,
    pub bytes: usize,
    /// Its content, as the request spells it.
    pub spelled: &'a str,
}

impl Api {
    pub fn at(path: &str) -> Option<Self> {
        let ends =
            [("/chat/completions", Self::Chat), ("/responses", Self::Responses), ("/v1/messages", Self::Messages)];
        ends.into_iter().find(|(end, _)| path.trim_end_matches('/').ends_with(end)).map(|(_, api)| api)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Messages => "anthropic-messages",
        }
    }

    /// Adds to the end of the system prompt, which keeps a cached prefix whole, unless the text is to come `first`.
    /// `in_string` does that for a prompt that is one string.
    pub fn add_to_system(
        self,
        request: Json,
        text: &str,
        first: bool,
        in_string: impl Fn(Json) -> Edit,
    ) -> Option<Edit> {
        let extend = |prompt: Json| match prompt.kind() {
            Kind::String => Some(in_string(prompt)),
            Kind::Array if first => Some(prompt.prepend(&super::mcp::text_block(text))),
            Kind::Array => Some(prompt.append(&super::mcp::text_block(text))),
            _ => None,
        };
        let key = match self {
            Self::Responses => "instructions",
            Self::Messages => "system",
            Self::Chat => {
                // Some chat templates take only one system message, and only as the first.
                let messages = request.get("messages").filter(|messages| messages.kind() == Kind::Array)?;
                let is_system =
                    |message: &Json| matches!(message.str_at(&["role"]).as_deref(), Some("system" | "developer"));
                let theirs =
                    messages.items().next().filter(is_system).and_then(|message| extend(message.get("content")?));
                return Some(theirs.unwrap_or_else(|| {
                    messages.prepend(&format!(r#"{{"role":"system","content":{}}}"#, quote(text)))
                }));
            }
        };
        request.is_object().then(|| request.get(key).and_then(extend).unwrap_or_else(|| request.set(key, &quote(text))))
    }

    pub fn tool_results<'a>(self, request: Json<'a>) -> Vec<ToolResult<'a>> {
        let items = || {
            request.get(if self == Self::Responses { "input" } else { "messages" }).into_iter().flat_map(Json::items)
        };
        let within = |key| items().flat_map(|item| item.get(key)).flat_map(Json::items).collect::<Vec<_>>();
        let (calls, results, call_id, name, result_id, content): (_, _, _, &[_], _, _) = match self {
            Self::Chat => {
                (within("tool_calls"), items().collect(), "id", &["function", "name"], "tool_call_id", "content")
            }
            Self::Responses => (items().collect(), items().collect(), "call_id", &["name"], "call_id", "output"),
            Self::Messages => (within("content"), within("content"), "id", &["name"], "tool_use_id", "content"),
        };
        let tools: HashMap<_, _> =
            calls.iter().filter_map(|call| call.str_at(&[call_id]).zip(call.str_at(name))).collect();
        let result = |item: &Json<'a>| {
            let (id, content) = (item.str_at(&[result_id])?, item.get(content)?);
            let texts = content.items().filter_map(|part| part.get("text")).chain([content]).filter_map(Json::as_str);
            Some(ToolResult {
                tool: tools.get(&id).map(|tool| tool.to_string()),
                id: id.into(),
                bytes: texts.map(|text| text.len()).sum(),
                spelled: content.raw(),
            })
        };
        results.iter().filter_map(result).collect()
    }
}

/// What an answer says of itself, gathered from its body or from its events.
#[derive(Default)]
pub struct Reply {
    pub model: Option<String>,
    stop_reason: Option<String>,
    refused: bool,
    /// Uncached, read from a cache, and written to one. OpenAI counts all in the first.
    input_tokens: [Option<u64>; 3],
    pub output_tokens: Option<u64>,
    /// The error's code. Its message may quote a key.
    pub error: Option<String>,
    /// The stream has said that nothing follows.
    pub ended: bool,
}

impl Reply {
    pub fn stop_reason(&self) -> Option<&str> {
        if self.refused { Some(REFUSAL) } else { self.stop_reason.as_deref() }
    }

    pub fn stop_unless_stopped(&mut self, reason: &str) {
        self.stop_reason.get_or_insert_with(|| reason.into());
    }

    pub fn input_tokens(&self) -> Option<u64> {
        self.input_tokens.iter().flatten().copied().reduce(u64::saturating_add)
    }

    /// Takes a whole body, or one event's data.
    pub fn take(&mut self, json: Json) {
        let kind = json.str_at(&["type"]).unwrap_or_default();
        self.ended |= matches!(
            &*kind,
            "message_stop" | "response.completed" | "response.incomplete" | "response.failed" | "error"
        );
        self.refused |= kind.starts_with("response.refusal");
        let body = ["response", "message"]
            .into_iter()
            .find_map(|key| json.get(key).filter(|it| it.is_object()))
            .unwrap_or(json);
        let text = |json: Json, keys: &[&str]| json.str_at(keys).filter(|text| !text.is_empty()).map(String::from);
        self.model = text(body, &["model"]).or(self.model.take());

        let count = |keys: &[&str]| keys.iter().find_map(|key| body.at(&["usage", key])?.raw().parse().ok());
        let inputs: [&[&str]; 3] =
            [&["input_tokens", "prompt_tokens"], &["cache_read_input_tokens"], &["cache_creation_input_tokens"]];
        self.input_tokens.iter_mut().zip(inputs).for_each(|(known, keys)| *known = count(keys).or(*known));
        self.output_tokens = count(&["output_tokens", "completion_tokens"]).or(self.output_tokens);

        let choices = || body.get("choices").into_iter().flat_map(Json::items);
        let status = text(body, &["status"]).filter(|status| status == "completed");
        let reasons = [&["stop_reason"][..], &["delta", "stop_reason"], &["incomplete_details", "reason"]]
            .map(|keys| text(body, keys));
        for reason in choices().map(|choice| text(choice, &["finish_reason"])).chain([status]).chain(reasons).flatten()
        {
            self.refused |= reason == REFUSAL || reason == "content_filter";
            self.stop_reason = Some(reason);
        }
        let mut parts = body
            .get("output")
            .into_iter()
            .flat_map(Json::items)
            .flat_map(|item| item.get("content"))
            .flat_map(Json::items);
        self.refused |= parts.any(|part| part.get("type").is_some_and(|kind| kind.is(REFUSAL)))
            || choices()
                .any(|choice| text(choice, &["message", REFUSAL]).or(text(choice, &["delta", REFUSAL])).is_some());

        if let Some(error) = body.get("error").filter(|error| error.is_object()).or((kind == "error").then_some(json)) {
            let code = text(error, &["code"]).or(text(error, &["type"])).unwrap_or_else(|| "error".into());
            let message = text(error, &["message"]).unwrap_or_default().to_lowercase();
            // A filter in front of the model answers with an error.
            let filtered = code == "content_filter"
                || code.ends_with("_policy")
                || code.ends_with("policy_violation")
                || ["content filtering policy", "usage policy", "usage policies"]
                    .iter()
                    .any(|words| message.contains(words));
            self.refused |= filtered;
            self.error = Some(code).filter(|_| !filtered);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::json::Doc;

    fn reply(parts: &[&str]) -> Reply {
        let mut reply = Reply::default();
        parts.iter().for_each(|part| reply.take(Doc::parse(*part).unwrap().root()));
        reply
    }

    #[test]
    fn each_way_to_refuse_is_a_refusal() {
        for refusal in [
            r#"{"choices":[{"finish_reason":"content_filter"}]}"#,
            r#"{"choices":[{"finish_reason":"stop","message":{"refusal":"No."}}]}"#,
            r#"{"status":"completed","output":[{"content":[{"type":"refusal"}]}]}"#,
            r#"{"type":"response.incomplete","response":{"incomplete_details":{"reason":"content_filter"}}}"#,
            r#"{"type":"response.failed","response":{"error":{"code":"bio_policy"}}}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"refusal"}}"#,
            r#"{"error":{"code":"content_filter"}}"#,
        ] {
            let reply = reply(&[refusal]);
            assert_eq!((reply.stop_reason(), &reply.error), (Some(REFUSAL), &None), "{refusal}");
        }
        assert_eq!(
            reply(&[r#"{"choices":[{"finish_reason":"stop","message":{"refusal":null}}]}"#]).stop_reason(),
            Some("stop")
        );
        assert_eq!(
            reply(&[r#"{"type":"error","error":{"type":"overloaded_error"}}"#]).error.unwrap(),
            "overloaded_error"
        );
    }

    #[test]
    fn streamed_usage_is_cumulative_and_counts_the_cache() {
        let start = r#"{"type":"message_start","message":{"usage":{"input_tokens":5,"cache_read_input_tokens":90,"output_tokens":1}}}"#;
        let reply = reply(&[start, r#"{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":30}}"#]);
        assert_eq!((reply.input_tokens(), reply.output_tokens), (Some(95), Some(30)));
    }

    #[test]
    fn guidance_joins_any_form_of_system_prompt() {
        let at_end = |prompt: Json| Edit::insert(prompt.span().end - 1, r"\n\nG");
        for (api, before, after) in [
            (Api::Chat, r#"{"messages":[]}"#, r#"{"messages":[{"role":"system","content":"G"}]}"#),
            (
                Api::Chat,
                r#"{"messages":[{"role":"developer","content":"a"}]}"#,
                r#"{"messages":[{"role":"developer","content":"a\n\nG"}]}"#,
            ),
            (Api::Responses, r#"{"instructions":null}"#, r#"{"instructions":"G"}"#),
            (Api::Messages, r#"{"system":[]}"#, r#"{"system":[{"type":"text","text":"G"}]}"#),
        ] {
            let doc = Doc::parse(before).unwrap();
            assert_eq!(doc.edited(vec![api.add_to_system(doc.root(), "G", false, at_end).unwrap()]), after);
        }
    }
}
