"""Prints a graph for people: each program, with those that it calls indented below the call."""

from repository import Ensemble


def names(registers):
    return ", ".join(f"r{register}" for register in registers)


def describe_step(step):
    shared = f" in the shared memory of {step['shared']}" if step.get("shared") else ""
    dropped = f"; forget {names(step['drop'])}" if step.get("drop") else ""
    ways = f" by {', '.join(step['ways'])}" if "ways" in step else ""
    match step["op"]:
        case "new":
            return f"r{step['into']} = {4 * step['length']} new bytes{shared}"
        case "mix":
            source = f"r{step['of']}" + (f" repeated {step['times']} times" if step["times"] > 1 else "")
            return f"r{step['into']} = {source} + checksum({names(step['others'])}){shared}"
        case "slice":
            return f"r{step['into']} = r{step['of']}[{step['start']}:][:{step['length']}][::{step['stride']}]"
        case "write":
            return f"write to r{step['of']}" + (f"[{step['at']}]" if "at" in step else "")
        case "sleep":
            return f"sleep for {step['seconds']} s"
        case "start":
            options = "".join(f", {key}={step[key]}" for key in ("donate", "offset", "overlap") if step.get(key))
            call = f"{step['how']} {step['model']}({names(step['inputs'])}{options}){ways}"
            return f"call {step['call']} = {call}, wanting {step['wanted']}{dropped}"
        case "finish":
            return f"{names(step['into'])} = finish call {step['call']}"
        case "send":
            return f"send {names(step['outputs'])}{ways}{', or kept equals' if step['recall'] else ''}{dropped}"
        case "keep":
            return f"keep {names(step['registers'])}{', and write to them later' if step['scribble'] else ''}"
        case _:
            return f"{step['op']} the inputs"


def describe_call(models, model, programs, indent):
    if not isinstance(model, Ensemble):
        yield from describe_program(models, programs[0], indent)
        return
    for step, own_programs in model.with_programs(programs):
        yield f"{indent}step {', '.join(step.outputs)} = {step.model.name}({', '.join(step.inputs)})"
        yield from describe_call(models, step.model, own_programs, indent + "    ")
    yield f"{indent}outputs {', '.join(model.outputs)}"


def describe_program(models, program, indent):
    for step in program:
        yield indent + describe_step(step)
        if step["op"] == "start":
            yield from describe_call(models, models[step["model"]], step["programs"], indent + "    ")


def describe(models, program):
    return "\n".join(describe_program({model.name: model for model in models}, program, "  "))
