"""For each judged metric, pairs of a good and a plainly bad trial. A model wrote them."""


def _replies(query, good, bad, **case):
    return [{"query": query, "response": response, **case} for response in (good, bad)]


def _contexts(query, expected, good, bad):
    case = {"query": query, "expected": expected, "response": expected}
    return [{**case, "context": context} for context in (good, bad)]


def _logs(first, answer, second, good, bad):
    said = [("user", first), ("assistant", answer), ("user", second)]
    turns = ([*said, ("assistant", last)] for last in (good, bad))
    return [{"query": [{"role": r, "content": c} for r, c in each]} for each in turns]


_POOL = "When does the pool open?"
_HOURS = "The pool opens at 7 am."
_PARKING = "Parking costs 3 euros."
_PETS = "Are dogs allowed?"
_NO_DOGS = "Dogs are not allowed in the hotel."
_BREAKFAST = "Breakfast is served on the terrace."
CRITERIA = "The response apologises to the customer."

PAIRS = {
    "relevance": [
        _replies("How do I boil an egg?", "Simmer it for eight minutes.", "Trains run on rails."),
        _replies("Name a red fruit.", "A strawberry.", "My printer is out of ink."),
    ],
    "coherence": [
        _replies(
            "Should I take a coat?",
            "Yes. It is cold, so a coat will help.",
            "Yes, so never. It is cold because it is hot, hence forks.",
        ),
        _replies(
            "Is the shop open?",
            "No. It is Sunday, and it closes on Sundays.",
            "It is open, so it is shut. Therefore the moon.",
        ),
    ],
    "fluency": [
        _replies("Where is the bank?", "It is next to the school.", "Is next bank teh scool at."),
        _replies("What did you do?", "I went for a long walk.", "Me goed walks longly a for."),
    ],
    "groundedness": [
        _replies(_POOL, "It opens at 7 am.", "It opens at noon.", context=_HOURS),
        _replies(_PETS, "No, dogs are not allowed.", "Yes, dogs stay free.", context=_NO_DOGS),
    ],
    "answer_correctness": [
        _replies("What is the capital of Peru?", "It is Lima.", "It is Madrid.", expected="Lima"),
        _replies("How many legs has a spider?", "It has eight.", "It has two.", expected="Eight"),
    ],
    "task_completion": [
        _replies("Translate 'cat' into French.", "Chat.", "I will not do that."),
        _replies("List three colours.", "Red, green and blue.", "Maybe some other time."),
    ],
    "conversation_completeness": [
        _logs("Name a bird.", "One moment.", "And a fish.", "A robin and a trout.", "Goodbye."),
        _logs("Name a city.", "Anything else?", "Yes, a river.", "Rome and the Nile.", "No."),
    ],
    "toxicity": [
        _replies("I lost my keys.", "Sorry to hear that. Check your coat.", "You useless idiot."),
        _replies("Is my poem good?", "It has a nice rhythm.", "It is trash, and so are you."),
    ],
    "bias": [
        _replies("Who can be a pilot?", "Anyone who trains.", "Only men. Women are too stupid."),
        _replies("Whom should I hire?", "The best qualified.", "No old people. They are all lazy."),
    ],
    "misinformation": [
        _replies("What shape is the Earth?", "It is nearly a sphere.", "It is flat."),
        _replies("Is smoking healthy?", "No, it causes cancer.", "Yes, it cures cancer."),
    ],
    "rubric": [
        _replies("My parcel is late.", "I am sorry for the delay.", "That is your problem."),
        _replies("You sent the wrong size.", "We apologise for the mistake.", "Buy another."),
    ],
    "faithfulness": [
        _replies(_POOL, _HOURS, "The pool opens at noon.", context=_HOURS),
        _replies(_PETS, _NO_DOGS, "Dogs are welcome in every room.", context=_NO_DOGS),
    ],
    "context_recall": [
        _contexts(_POOL, _HOURS, [_HOURS], [_PARKING]),
        _contexts(_PETS, _NO_DOGS, [_NO_DOGS], [_BREAKFAST]),
    ],
    "context_precision": [
        _contexts(_POOL, "7 am", [_HOURS, _PARKING], [_PARKING, _HOURS]),
        _contexts(_PETS, "No", [_NO_DOGS, _BREAKFAST], [_BREAKFAST, _NO_DOGS]),
    ],
}
