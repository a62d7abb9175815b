"""The part of OpenAI's formats that the endpoints read and write. A request may have other fields."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ..shapes import KeyHeaders, Name, Objects, Result

SESSION_HEADER = "X-Ethos-Session"
Format = Literal["text", "json_object", "json_schema"]


class TurnRequest(Struct, kw_only=True):
    model: Annotated[Name, Meta(description="One that /v1/models lists.")]
    stream: bool | None = None
    user: (
        Annotated[str, Meta(max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$", description="The turn's sender.")] | None
    ) = None
    tool_choice: Annotated[Literal["auto", "none"] | None, Meta(description="`none` takes the agent's tools.")] = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class NamedSchema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Struct):
    type: Format
    json_schema: NamedSchema | None = None


class ChatRequest(TurnRequest, kw_only=True):
    messages: Annotated[Objects, Meta(description="As at OpenAI, with each image and file in base64.")]
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    n: Literal[1] | None = None


class TextFormat(Struct):
    type: Format
    schema: dict[str, Any] | None = None


class TextOptions(Struct):
    format: TextFormat | None = None


class ResponseRequest(TurnRequest, kw_only=True):
    input: Annotated[str | Objects, Meta(description="As at OpenAI, with each image and file in base64.")]
    instructions: str | None = None
    text: TextOptions | None = None
    previous_response_id: str | None = None
    conversation: Annotated[Any, Meta(description="Refused.")] = None


class ChatHeaders(KeyHeaders):
    session: Annotated[Name | None, Meta(description="Without it, each request is a new session.")] = field(
        default=None, name=SESSION_HEADER
    )


class PromptDetails(Struct):
    cached_tokens: int


class ChatUsage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class ChatReply(Struct):
    content: str
    role: Literal["assistant"] = "assistant"


class Choice(Struct):
    message: ChatReply
    finish_reason: str
    index: int = 0


class Completion(Struct):
    id: str
    created: int
    model: str
    choices: list[Choice]
    usage: ChatUsage
    ethos: Annotated[Result, Meta(description="The turn's own result.")]
    object: Literal["chat.completion"] = "chat.completion"


class OutputText(Struct):
    text: str
    annotations: list[Any] = field(default_factory=list)
    type: Literal["output_text"] = "output_text"


class OutputMessage(Struct):
    id: str
    status: str = "in_progress"
    content: list[OutputText] = field(default_factory=list)
    role: Literal["assistant"] = "assistant"
    type: Literal["message"] = "message"


class ResponseUsage(Struct):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens_details: dict[str, int]


class Response(Struct):
    id: str
    created_at: int
    model: str
    status: str = "in_progress"
    output: list[OutputMessage] = field(default_factory=list)
    usage: ResponseUsage | None = None
    error: dict[str, str] | None = None
    incomplete_details: dict[str, str] | None = None
    ethos: Annotated[Result | None, Meta(description="The turn's own result.")] = None
    parallel_tool_calls: bool = False
    tool_choice: Literal["auto"] = "auto"
    tools: list[Any] = field(default_factory=list)
    object: Literal["response"] = "response"


class Model(Struct):
    id: str
    created: int = 0
    owned_by: str = "ethos"
    object: Literal["model"] = "model"


class ModelList(Struct):
    data: list[Model]
    object: Literal["list"] = "list"


class ErrorDetails(Struct):
    message: str
    type: str
    code: str
    param: None = None


class ChatError(Struct):
    error: ErrorDetails
