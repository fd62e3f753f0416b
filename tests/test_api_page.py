import runpy


def test_the_reference_page_is_current(request):
    script = runpy.run_path(str(request.config.rootpath / "docs/write_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run: python docs/write_api.py"
