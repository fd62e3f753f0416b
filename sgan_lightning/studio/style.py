"""Colours and layout. All text has a contrast of 4.5:1 or more, in light and dark."""

import gradio as gr

THEME = gr.themes.Default(primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"]).set(
    body_text_color_subdued="*neutral_600",
    body_text_color_subdued_dark="*neutral_300",
    block_title_text_color="*neutral_700",
    input_placeholder_color="*neutral_500",
    input_placeholder_color_dark="*neutral_400",
    color_accent="*primary_600",
    button_primary_background_fill="*primary_600",
    button_primary_background_fill_hover="*primary_700",
)

CSS = """
.gradio-container { overflow: clip !important; }  /* `hidden` would keep the viewer from sticking */
#viewer {
    --side: 60vh;
    position: sticky; top: 0; z-index: 100; align-self: flex-start; gap: 8px; padding: 4px 0;
    background: var(--body-background-fill);
}
#viewer .html-container { padding: 0; }
#pictures { flex-wrap: nowrap; gap: 8px; }
#pictures > * { flex: 1 1 0; min-width: 0 !important; }
#pictures img { display: block; width: 100%; max-height: var(--side); object-fit: contain; margin: 0; }
.pixelated img { image-rendering: pixelated; }
#original:not(:has(img)), #task:not(:has(progress)), :is(#status, #error, [id$=notice]):not(:has(p)) {
    display: none;
}

#points { display: none; position: absolute; inset: 0; touch-action: none; }
body:has(#drag-button.selected) #points { display: block; }
#points div { position: static; }
#points svg { position: absolute; inset: 0; width: 100%; height: 100%; cursor: crosshair; }
#points svg * { stroke: white; stroke-width: 2px; vector-effect: non-scaling-stroke; }
#points .handle { fill: red; }
#points .target { fill: none; stroke: deepskyblue; stroke-width: 3px; }

#viewer p { margin: 0; overflow-wrap: anywhere; }
#error p {
    padding: 8px 12px; border-left: 4px solid #b91c1c; border-radius: 4px;
    background: #fee2e2; color: #7f1d1d; font-weight: 600;
}
#task { flex-wrap: nowrap; align-items: center; }
#task progress { width: 100%; }
.grid-container { grid-template: none / repeat(var(--grid-cols), 1fr) !important; }
.grid-container, .grid-wrap { grid-auto-rows: auto !important; min-height: 0 !important; }
.caption-label { padding: 0 3px !important; max-width: 100% !important; }
#pair { max-width: 300px; }
input[role=combobox], input[role=listbox] { padding-right: 24px; text-overflow: ellipsis; }
.tab-container button { padding: 0 10px !important; }  /* so that no tab is folded away */
.dark button[role=tab].selected { color: var(--primary-300); }

@media (max-width: 760px) {
    #viewer { --side: 30vh; flex-basis: 100%; }
    html { scroll-padding-top: 60vh; }  /* a focused control must not land beneath the viewer */
}
"""
