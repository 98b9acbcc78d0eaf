"""What each paper asks its raters. Every grade is 0, 1 or 2."""

GRADES = (0, 1, 2)
RUBRICS = {
    "bctce": {
        "fluency": "Is the reply well-formed language? 0: no. 1: partly. 2: yes.",
        "coherence": "Does it follow from the conversation? 0: no. 1: loosely. 2: closely.",
        "diversity": "Does it say something specific? 0: it is dull. 1: a little. 2: yes.",
    },
    "hat": {
        "score": "0: ungrammatical or beside the point. 1: it could be a reply, but is generic. "
        "2: natural, relevant and informative.",
    },
}
