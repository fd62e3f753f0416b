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
.gradio-container { overflow: clip !important; }  /* `hidden` would keep the stage from sticking */
#stage {
    --side: 60vh;
    position: sticky; top: 0; z-index: 10; align-self: flex-start; gap: 8px; padding: 4px 0;
    background: var(--body-background-fill);
}
#stage .html-container, #seeds .html-container { padding: 0; }
#pictures { flex-wrap: nowrap; gap: 8px; }
#pictures > * { flex: 1 1 0; min-width: 0 !important; }
#original:not(:has(img)), #pictures:not(:has([data-upload])) #original { display: none; }
.picture { text-align: center; }
.picture img, .seeds img { display: block; width: 100%; margin: 0; border-radius: 4px; }
#pictures img { max-height: var(--side); object-fit: contain; }
#a img, #b img { max-width: 128px; margin: auto; }
.pixelated img { image-rendering: pixelated; }

#points { display: none; position: absolute; inset: 0; }
body:has(#drag-button.selected) #points { display: block; }
#points div { position: static; }
#points svg { position: absolute; inset: 0; width: 100%; height: 100%; cursor: crosshair; }
#points svg * { stroke: white; stroke-width: 2px; vector-effect: non-scaling-stroke; }
#points .handle { fill: red; }
#points .target { fill: none; stroke: deepskyblue; stroke-width: 3px; }

.message:has(p:empty), #job:not(:has(progress)) { display: none; }
.message p { margin: 0; overflow-wrap: anywhere; }
.message p[role=alert] {
    padding: 8px 12px; border-left: 4px solid #b91c1c; border-radius: 4px;
    background: #fee2e2; color: #7f1d1d; font-weight: 600;
}
#job { flex-wrap: nowrap; align-items: center; }
#job progress { width: 100%; }

.seeds { display: grid; grid-template-columns: repeat(6, 1fr); gap: 6px; font-size: 12px; }
.seeds button { color: var(--body-text-color); border-radius: 4px; overflow-wrap: anywhere; }
.seeds [aria-pressed=true] { outline: 3px solid var(--color-accent); font-weight: 700; }
.dark button[role=tab].selected { color: var(--primary-300); }

@media (max-width: 760px) {
    #stage { --side: 30vh; flex-basis: 100%; }
    html { scroll-padding-top: 60vh; }  /* a focused control must not land beneath the stage */
    .tab-container button { padding: 0 10px !important; }
}
"""
