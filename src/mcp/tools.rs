//! A toolbox's tools as MCP's, with the index of the skills in the description of `load_skill`.
//!
//! That is the one place which every host shows its model, and which a notification can renew.

use futures_util::FutureExt;
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, Tool, ToolAnnotations};
use serde_json::Value;

use crate::client::{Skills, ToolResult, ToolSpec, Toolbox, Turn};
use crate::error::Result;
use crate::prompt::PromptOptions;

/// A budget that holds what `load_skill` says of itself, the index's heading and the count of the skills left out.
pub(crate) const LEAST_BUDGET: usize = 500;

const INDEXED: &str = "load_skill";

pub(super) struct Tools {
    pub toolbox: Toolbox,
    /// The most characters in the description that has the index.
    pub budget: usize,
}

impl Tools {
    pub async fn list(&self, turn: &Turn) -> Result<Vec<Tool>> {
        let mut specs = self.toolbox.specs(turn).await?;
        if let Some(ToolSpec { description, .. }) = specs.iter_mut().find(|spec| spec.name == INDEXED) {
            description.push_str("\n\n");
            let room = self.budget.saturating_sub(description.chars().count());
            description.push_str(&turn.prompt(&PromptOptions::default().budget(room)).await?);
        }
        Ok(specs.into_iter().map(tool).collect())
    }

    /// The result, and whether the call may have changed which tools there are, as loading a skill may.
    pub async fn call(&self, turn: &Turn, name: &str, arguments: Option<JsonObject>) -> (CallToolResult, bool) {
        let before = self.toolbox.specs(turn).await;
        let ToolResult { text, is_error } = self.toolbox.call(turn, name, arguments.into()).await;
        let content = vec![ContentBlock::text(text)];
        let result = if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) };
        // A wait here could carry the result past its skill's revocation, so a list that is not ready counts as changed.
        (result, self.toolbox.specs(turn).now_or_never() != Some(before))
    }
}

fn tool(ToolSpec { name, description, input_schema, read_only }: ToolSpec) -> Tool {
    let schema = match input_schema {
        Value::Object(schema) => schema,
        _ => JsonObject::from_iter([("type".into(), "object".into())]),
    };
    Tool::new(name, description, schema).annotate(ToolAnnotations::new().read_only(read_only))
}
