"""The text that a reader would see in a text, Markdown, HTML or PDF file.

Each format's library is imported when it is first needed, since a cached index needs none.
"""

import re
import threading
from pathlib import PurePath

import webencodings

from input_pipeline.errors import InputError, require
from input_pipeline.storage.files import NOT_TEXT

PLAIN_SUFFIXES = (".txt", ".text", ".rst")
MARKUP_SUFFIXES = (".md", ".markdown", ".mdx", ".html", ".htm", ".pdf")
SUFFIXES = PLAIN_SUFFIXES + MARKUP_SUFFIXES
_CHARSET = re.compile(rb"""<meta[^>]{1,200}?charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"---\n(\w[\w-]*:.*?\n)---\n", re.DOTALL)
_TITLE = re.compile(r"""^title:[ "']*(.*?)["']?$""", re.MULTILINE)
_FURNITURE = """//nav | //noscript | //svg | //select | //*[@hidden] | //*[@role="navigation"]
    | //*[self::header[not(.//h1)] or self::footer or self::aside]
         [not(ancestor::main or ancestor::article)]"""
_PDFIUM = threading.Lock()  # it is not safe in threads, even with a document each


def extracted(name: str, content: bytes, encoding: str = "utf-8") -> str:
    """The text of a file. If it has none, the error gives the reason and leaves out the name."""
    match PurePath(name).suffix.lower():
        case ".pdf":
            text = _of_pdf(content)
        case ".html" | ".htm":
            text = _of_html(_decoded(content, _declared_encoding(content) or encoding))
        case ".md" | ".markdown" | ".mdx":
            text = _of_markdown(_decoded(content, encoding))
        case _:
            text = _decoded(content, encoding)
    require(text.strip(), "holds no text")
    return NOT_TEXT.sub("", text).strip()


def _decoded(content: bytes, encoding: str) -> str:
    """The text of a file's bytes. A byte-order mark overrides the encoding."""
    advice = "save it as UTF-8, or name the encoding (as windows-1252)"
    try:
        text, _ = webencodings.decode(content, encoding, errors="strict")
    except UnicodeError:
        raise InputError(f"not {encoding} text; {advice}") from None
    require("\0" not in text, f"not {encoding} text; {advice}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _declared_encoding(html: bytes) -> str | None:
    found = _CHARSET.search(html, endpos=4096)
    encoding = webencodings.lookup(found[1].decode()) if found else None
    # A declaration that can be read as ASCII is not in UTF-16, as the HTML standard says.
    return encoding and re.sub("utf-16.*", "utf-8", encoding.name)


def _of_markdown(markdown: str) -> str:
    """The plain text of Markdown. Of any front matter, only the title is kept."""
    import cmarkgfm

    if front := _FRONT_MATTER.match(markdown):
        markdown = "\n\n".join([*_TITLE.findall(front[1]), markdown[front.end() :]])
    keep_html = cmarkgfm.Options.CMARK_OPT_UNSAFE  # only its text is taken
    html = cmarkgfm.markdown_to_html_with_extensions(markdown, keep_html, ["table"])
    return _of_html(html)


def _of_html(html: str) -> str:
    """The plain text of a page, without the site's menus, header and footer.

    Code is fenced, so that it can be quoted.
    """
    import inscriptis
    import lxml.html

    # At its usual limits, the parser would drop in silence all that follows a large picture.
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    try:
        page = lxml.html.document_fromstring(html.encode(), parser)
        for element in page.xpath(f"({_FURNITURE})[ancestor::body]"):
            element.drop_tree()
        for code in page.xpath("//pre"):
            code[:], code.text = [], f"```\n{code.text_content().strip(chr(10))}\n```"
        title = "" if page.xpath("//h1") else page.findtext("head/title", "")
        return f"{title.strip()}\n\n{inscriptis.Inscriptis(page).get_text()}"
    except lxml.etree.ParserError:  # an empty page
        return ""
    except (RecursionError, ValueError):
        raise InputError("markup that is damaged or nested too deep") from None


def _of_pdf(content: bytes) -> str:
    import pypdfium2

    try:
        with _PDFIUM, pypdfium2.PdfDocument(content) as pdf:
            pages = []
            for page in pdf:
                pages.append(page.get_textpage().get_text_bounded())
                page.close()
    except pypdfium2.PdfiumError:
        raise InputError("a PDF that is damaged or needs a password") from None
    require("".join(pages).strip(), "a PDF with no text, such as a scan")
    # PDFium puts U+0002 where a hyphen broke a word at the end of a line.
    return "\n\n".join(pages).replace("\r\n", "\n").replace("\x02", "")
