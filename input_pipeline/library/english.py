"""What can be told of a turn from its wording: its subject, and whether it asks anything."""

import re

_FUNCTION_WORDS = """
a about above actually after again against all already also although always am an and another any
anybody anymore anyone anything anyway are aren around as at be because been before being below
between both but by can cannot cant could couldn d did didn didnt do does doesn doesnt doing don
done dont down during each either else enough even ever every everything few for from further get
gets getting got had hadn has hasn have haven having he her here hers herself him himself his how
however i if im in into is isn it its itself ive just let ll m many may me might mine more most much
must my myself neither never nor not nothing now of off on once one ones only or other others our
ours out over own quite rather re really s same shall she should shouldn since so some somebody
someone something still such t than that thats the their theirs them themselves then there these
they thing things this those though through to too u under unless until up upon us ve very was wasn
we were weren what whatever whats when where whether which while who whom whose why will with within
without won would wouldn yet you your yours yourself
"""
# Those in which any question may be wrapped, as in "I would like to know more".
_ASKING_WORDS = """
advice answer ask asking curious detail details elaborate exactly example explain find give happen
happens info information know learn like look looking mean means need needed needs next possible
regarding repeat say see show tell think understand want wanted wonder wondering
"""
# Greetings, thanks, farewells, yes and no, with the commonest of a few other languages.
_COURTESIES = """
afternoon ah alright appreciate appreciated assist assistance awesome bye cheers cool correct dear
evening excellent excuse fine glad good goodbye great greetings hello help helped helpful helps hey
hi hiya hmm howdy maybe morning nah nice no nope oh ok okay perfect please question questions right
sorry sounds sure thank thanks thx welcome well wonderful wow yeah yep yes yup adiós bonjour bonsoir
buenas buenos ciao danke días gracias grazie guten hallo hola ja merci nein non obrigada obrigado
olá oui salut sí tardes 你 您 好 谢 是 的 不 再 见
"""
_PLEASANTRY = re.compile(
    r"\b(how (are|r) (you|u|things)( doing)?( today)?|how do you do|how have you been|how you doing"
    r"|how (s|is|was|has) (it going|everything|life|your day)|what s up|whats up|how about you"
    r"|(are you|anyone|anybody)( still)? (there|here)|who are you|what can you do|my name is \w+"
    r"|(meet|see) you( later| soon)?|have a \w+ (day|one|weekend)|take care|good (day|night)"
    r"|no problem|never mind|a lot|makes sense)\b"
)
_QUESTION = re.compile(
    r"[?？؟]|(^|[.,!;:])\s*((and|but|so|also|ok|okay|hi|hello|hey|thanks|please|now)\s+){0,3}"
    r"(what|whats|when|where|which|who|why|how|tell|explain|write|give|show"
    r"|(can|could|do|does|is|are|will|would|should) (i|you|we|it|there|the|my))\b",
    re.IGNORECASE,
)
_POINTERS = frozenset({"it", "such", "that", "them", "these", "they", "this", "those"})
_COURTEOUS = frozenset(_COURTESIES.split())
_SUBJECTLESS = _COURTEOUS.union(_FUNCTION_WORDS.split(), _ASKING_WORDS.split())


def names_subject(word: str) -> bool:
    """Whether a word could tell what a question is about."""
    return word not in _SUBJECTLESS


def without_pleasantries(words: list[str]) -> list[str]:
    """The words, with "hello" in place of each phrase such as "how are you"."""
    return _PLEASANTRY.sub("hello", " ".join(words)).split()


def is_courteous(words: list[str]) -> bool:
    """Whether any of the words is a courtesy, such as a greeting or thanks."""
    return not _COURTEOUS.isdisjoint(words)


def refers_back(words: list[str]) -> bool:
    """Whether a word may point to what was said before, as in "what are those fields?"."""
    return not _POINTERS.isdisjoint(words)


def is_question(text: str) -> bool:
    """Whether a text has a question mark, or a clause that starts like a question or an order."""
    return bool(_QUESTION.search(text))
