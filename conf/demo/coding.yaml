solve:
  - {tool: read, args: {file_path: README.md}}
  - {tool: read, args: {file_path: solution.py}}
  # Made up, so that the two plugin sets have something to differ in.
  - when: "plugins == 'files' and (item.id == 'versions' or (item.id | length + repeat) % 3 == 0)"
    text: I gave up (scripted).
  - when: item.id == 'durations'
    tool: write
    args:
      file_path: solution.py
      content: |
        import re


        def seconds(text):
            found = re.fullmatch(r"(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", text)
            if not text or not found:
                raise ValueError(text)
            return sum(int(n or 0) * unit for n, unit in zip(found.groups(), (3600, 60, 1)))
  - when: item.id == 'page-ranges'
    tool: write
    args:
      file_path: solution.py
      content: |
        def ranges(pages):
            runs = []
            for page in sorted(set(pages)):
                if runs and runs[-1][-1] == page - 1:
                    runs[-1].append(page)
                else:
                    runs.append([page])
            return ",".join(f"{r[0]}-{r[-1]}" if len(r) > 2 else ",".join(map(str, r)) for r in runs)
  - when: item.id == 'split-bill'
    tool: write
    args:
      file_path: solution.py
      content: |
        def shares(cents, people):
            if people < 1:
                raise ValueError(people)
            each, rest = divmod(cents, people)
            return [each + (n < rest) for n in range(people)]
  - when: item.id == 'text-width'
    tool: write
    args:
      file_path: solution.py
      content: |
        from unicodedata import east_asian_width


        def cut(text, columns):
            for place, character in enumerate(text):
                columns -= 2 if east_asian_width(character) in ("W", "F") else 1
                if columns < 0:
                    return text[:place]
            return text
  - when: item.id == 'versions'
    tool: write
    args:
      file_path: solution.py
      content: |
        def newest(versions):
            def order(version):
                main, _, candidate = version.partition("-rc")
                parts = [int(part) for part in main.split(".")]
                while parts and not parts[-1]:
                    parts.pop()
                return parts, not candidate, int(candidate or 0)

            return max(versions, key=order)
  - when: item.id == 'free-slots'
    tool: write
    args:
      file_path: solution.py
      content: |
        def free(busy, start, end):
            found = []
            for first, last in [*sorted(busy), (end, end)]:
                if start < min(first, end):
                    found.append((start, min(first, end)))
                start = max(start, last)
            return found
  - {when: "plugins == 'standard'", tool: bash, args: {description: Try it, command: python3 solution.py}}
  - text: solution.py is written (scripted).
