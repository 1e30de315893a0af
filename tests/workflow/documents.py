"""Builds descriptors, workflows and inputs."""

from xml.sax.saxutils import escape, quoteattr

SCUFL = "http://org.embl.ebi.escience/xscufl/0.1alpha"
LFN = '<access type="LFN"/>'


def file(name, option="no1"):
    return f'<input name="{name}" option={quoteattr(option)}>{LFN}</input>'


def word(name, option="no2"):
    return f'<input name="{name}" option={quoteattr(option)}/>'


def output(template, option="no9", name="out", strip=""):
    template = f'<template value={quoteattr(template)} strip-extensions="{strip}"/>'
    return f'<output name="{name}" option={quoteattr(option)}>{template}{LFN}</output>'


def descriptor(*parts, name="tool.sh"):
    executable = f'<executable name="{name}">{LFN}<value value="/bin/{name}"/>'
    return "\n".join(["<description>", executable, *parts, "</executable></description>"]).encode()


def default(port, value):
    return f'<s:default name="{port}">{escape(value)}</s:default>'


def gasw(name, location=None, strategy="", defaults="", attributes=""):
    defaults += default("GASW_description", location or f"file:{name}.xml")
    return (
        f'<s:processor name="{name}"><s:arbitrarywsdl {attributes}><s:wsdl>gasw.wsdl</s:wsdl>'
        "<s:operation>GASW_execution</s:operation></s:arbitrarywsdl>"
        f"<s:defaults>{defaults}</s:defaults>"
        f"<s:iterationstrategy>{strategy}</s:iterationstrategy></s:processor>"
    )


def constant(name, value):
    return f'<s:processor name="{name}"><s:stringconstant>{value}</s:stringconstant></s:processor>'


def iterate(kind, *parts):
    inner = (part if part[0] == "<" else f'<i:iterator name="{part}"/>' for part in parts)
    return f'<i:{kind} xmlns:i="urn:iteration">{"".join(inner)}</i:{kind}>'


def after(target, awaited, state="Completed"):
    return (
        f"<s:coordination><s:condition><s:state>{state}</s:state><s:target>{awaited}</s:target>"
        f"</s:condition><s:action><s:target>{target}</s:target></s:action></s:coordination>"
    )


def workflow(*parts):
    """`"a -> b:port"` is a link, and declares the source or sink that it names."""
    lines = {}
    for part in parts:
        if " -> " not in part:
            lines[part] = None
            continue
        start, end = part.split(" -> ")
        lines[f'<s:link source="{start}" sink="{end}"/>'] = None
        ends = ((start, "source"), (end, "sink"))
        lines |= {f'<s:{tag} name="{name}"/>': None for name, tag in ends if ":" not in name}
    return "\n".join([f'<s:scufl xmlns:s="{SCUFL}">', *lines, "</s:scufl>"]).encode()


def inputs(**sources):
    lines = ["<inputdata>"]
    for name, items in sources.items():
        lines += [f'<source name="{name}" type="String"><array>']
        lines += [f'<item><tag name="Group" value="0"/>{escape(str(i))}</item>' for i in items]
        lines += ["</array></source>"]
    return "\n".join([*lines, "</inputdata>"]).encode()
