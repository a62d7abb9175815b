name: Reviewer
description: Reviews code, and changes nothing.
