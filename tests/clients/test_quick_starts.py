"""What each client's first examples of structured output and tools do, with no setting for this server.

$MINF_CLIENTS=all adds the clients of tests/clients/requirements.txt.
"""

import json
import os

import openai
import pydantic
import pytest

pytestmark = pytest.mark.usefixtures("smollm2")

NAME = "smollm2"
FACT = "Ada Lovelace is 36 years old. Give her name and age."
QUESTION = "What is the weather in Paris?"
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


class Person(pydantic.BaseModel):
    name: str
    age: int


class Weather(pydantic.BaseModel):
    city: str
    conditions: str


ADA = Person(name="Ada Lovelace", age=36)


@pytest.fixture
def get_weather():
    """A tool that must be called once, for Paris."""
    cities = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "sunny"

    yield get_weather
    assert cities == ["Paris"]


def user(text):
    return [{"role": "user", "content": text}]


def converse(complete, get_weather):
    """The loop of a client that has no agent. Returns the last reply."""
    messages, tools = user(QUESTION), [{"type": "function", "function": WEATHER}]
    message = complete(messages=messages, tools=tools).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return complete(messages=messages, tools=tools).choices[0].message.content


class TestOpenai:
    @pytest.fixture
    def client(self):
        with openai.OpenAI() as opened:
            yield opened

    def test_parse(self, client):
        reply = client.chat.completions.parse(model=NAME, messages=user(FACT), response_format=Person)
        assert reply.choices[0].message.parsed == ADA
        assert client.responses.parse(model=NAME, input=FACT, text_format=Person).output_parsed == ADA

    def test_tools(self, client, get_weather):
        assert "sunny" in converse(
            lambda **more: client.chat.completions.create(model=NAME, **more), get_weather
        )

    def test_tools_in_responses(self, client, get_weather):
        items, tools = user(QUESTION), [{"type": "function", **WEATHER}]
        (call,) = client.responses.create(model=NAME, input=items, tools=tools).output
        result = get_weather(**json.loads(call.arguments))
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
        with client.responses.stream(model=NAME, input=items, tools=tools) as stream:
            assert "sunny" in stream.get_final_response().output_text


class TestPydanticAi:
    @pytest.fixture(params=["openai", "openai-chat"])
    def agent(self, request):
        library = pytest.importorskip("pydantic_ai")
        return lambda **more: library.Agent(f"{request.param}:{NAME}", **more)

    def test_output_type(self, agent):
        assert agent(output_type=Person).run_sync(FACT).output == ADA

    @pytest.mark.parametrize("agent", ["openai"], indirect=True)
    def test_a_tool_and_then_the_output_type(self, agent, get_weather):
        assert agent(output_type=Weather, tools=[get_weather]).run_sync(QUESTION).output.city == "Paris"

    def test_tools(self, agent, get_weather):
        with agent(tools=[get_weather]).run_stream_sync(QUESTION) as result:
            assert "sunny" in result.get_output()


class TestOthers:
    __test__ = os.environ.get("MINF_CLIENTS") == "all"

    @pytest.mark.parametrize("method", ["json_schema", "function_calling"])
    def test_langchain_structured_output(self, method):
        from langchain_openai import ChatOpenAI

        assert ChatOpenAI(model=NAME).with_structured_output(Person, method=method).invoke(FACT) == ADA

    @pytest.mark.parametrize("uses_responses", [False, True])
    def test_langchain_agent(self, get_weather, uses_responses):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model=NAME, use_responses_api=uses_responses, streaming=True)
        agent = create_agent(model, tools=[get_weather], system_prompt="You are a helpful assistant")
        assert "sunny" in agent.invoke({"messages": user(QUESTION)})["messages"][-1].text

    def test_langchain_agent_with_a_format(self):
        from langchain.agents import create_agent

        agent = create_agent(f"openai:{NAME}", response_format=Person)
        assert agent.invoke({"messages": user(FACT)})["structured_response"] == ADA

    def test_langchain_agent_with_a_tool_and_a_format(self, get_weather):
        from langchain.agents import create_agent

        agent = create_agent(f"openai:{NAME}", tools=[get_weather], response_format=Weather)
        state = agent.invoke({"messages": user(QUESTION)}, {"recursion_limit": 9})
        assert state["structured_response"].city == "Paris"

    def test_litellm(self, get_weather):
        import litellm

        model = f"openai/{NAME}"
        reply = litellm.completion(model=model, messages=user(FACT), response_format=Person)
        assert Person.model_validate_json(reply.choices[0].message.content) == ADA
        assert "sunny" in converse(lambda **more: litellm.completion(model=model, **more), get_weather)

    def test_instructor(self):
        import instructor

        client = instructor.from_provider(f"openai/{NAME}")
        assert client.create(response_model=Person, messages=user(FACT)).model_dump() == ADA.model_dump()
        *_, last = client.create_partial(response_model=Person, messages=user(FACT))
        assert last.model_dump() == ADA.model_dump()

    def test_agents_sdk(self, get_weather):
        from agents import Agent, Runner, function_tool

        assert Runner.run_sync(Agent(name="Reader", output_type=Person), FACT).final_output == ADA
        agent = Agent(name="Assistant", tools=[function_tool(get_weather)])
        assert "sunny" in Runner.run_sync(agent, QUESTION).final_output

    def test_agents_sdk_with_a_tool_and_an_output_type(self, get_weather):
        from agents import Agent, Runner, function_tool

        agent = Agent(name="Assistant", tools=[function_tool(get_weather)], output_type=Weather)
        assert Runner.run_sync(agent, QUESTION).final_output.city == "Paris"
