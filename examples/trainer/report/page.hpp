#pragma once

namespace lockstep::trainer::html {

/// The start of a page that has no script and loads nothing, up to its title.
inline constexpr const char* page_head = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --soft: #5b6470; --line: #8884; --tint: #8881 }
@media (prefers-color-scheme: dark) { :root { --soft: #a5adb8 } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 2rem 0 .3rem }
p { margin: .2rem 0 .6rem; color: var(--soft) } .next { margin-top: 1.2rem }
.tiles { display: flex; flex-wrap: wrap; gap: .6rem; margin: 1rem 0 }
.tiles div { flex: 1 1 8rem; padding: .6rem .8rem; background: var(--tint); border-radius: 6px }
.tiles b { display: block; font-size: 1.3rem; white-space: nowrap }
.curves { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
figure { margin: .5rem 0 } figcaption { font-weight: 600 }
svg text { font-size: 12px; fill: var(--soft) } .grid { stroke: var(--line) }
polyline { fill: none; stroke: #0072b2; stroke-width: 1.5; stroke-linejoin: round }
circle { fill: #0072b2 } .other polyline { stroke: #e69f00 } .other circle { fill: #e69f00 }
.wide { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { padding: .25rem .5rem; border-bottom: 1px solid var(--line); text-align: left }
th { font-weight: 500; color: var(--soft); white-space: nowrap } td { overflow-wrap: anywhere }
.bars td, .bars th + th { text-align: right; white-space: nowrap }
.bars .bar { width: 40%; min-width: 8rem; text-align: left }
i { display: inline-block; height: .8rem } .key { width: .8rem; margin-right: .3rem }
.c0 { background: #0072b2 } .c1 { background: #e69f00 } .c2 { background: #009e73 }
.c3 { background: #cc79a7 } .c4 { background: #999 }
pre { background: var(--tint); padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
</style>
)";

}  // namespace lockstep::trainer::html
