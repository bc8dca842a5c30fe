#let report = json(bytes(sys.inputs.report))
#let soft = rgb("#57606a")
#let rule = 0.4pt + rgb("#d8dee4")
#let colors = (
  neutral: rgb("#0b63a5"), good: rgb("#116a4b"), bad: rgb("#b3261e"), open: rgb("#835400"),
)

#set document(title: report.title)
#set page(paper: "a4", margin: (x: 18mm, y: 20mm), numbering: "1 / 1")
#set text(font: (..report.fonts, "DejaVu Sans"), size: 9pt, fill: rgb("#1c2128"), lang: "en")
#show heading: set block(above: 1.7em, below: 0.9em)
#show heading: set text(size: 12pt)

// Lets a long run of characters break, so that it stays in its cell.
#let loose(words) = words.replace(regex("[^\s\-/]{20,}"), found => {
  found.text.clusters().chunks(6).map(part => part.join()).join("\u{200b}")
})
#let small(body) = text(size: 7.5pt, fill: soft, body)
#let bullets(items) = list(..items.map(loose))

#let cell(column, words) = if column.kind == "verdict" {
  text(fill: colors.at(report.tones.at(words)), weight: "bold", words)
} else if column.kind == "number" {
  words.replace(" ", "\u{a0}")
} else { loose(words) }

// The width, in characters, below which a column would overflow or become hard to read.
#let need(column) = {
  let longest(texts) = calc.max(0, ..texts.map(each => each.clusters().len()))
  let cells = longest(column.cells)
  if column.kind == "text" { cells = calc.min(cells, 22) }
  calc.max(cells, calc.min(longest(column.name.split()) * 1.15, 24)) + 2
}

#let grid-of(columns) = layout(room => {
  let needs = columns.map(need)
  let stretch(column) = {
    let longest = if column.kind == "text" { calc.max(0, ..column.cells.map(str.len)) } else { 0 }
    if longest > 90 { 2.2 } else if longest > 40 { 1.3 } else { 1 }
  }
  let extra = columns.zip(needs).map(((column, n)) => (stretch(column) - 1) * n)
  set text(size: calc.min(8pt, room.width / (needs.sum() + extra.sum() / 2) / 0.6))
  table(
    columns: needs.zip(extra).map(((n, more)) => (n + more) * 1fr),
    align: (x, y) => (
      (if columns.at(x).kind == "number" { right } else { left })
        + (if y == 0 { bottom } else { top })
    ),
    inset: (x: 0.45em, y: 0.5em),
    stroke: (x, y) => (bottom: if y == 0 { 0.8pt } else { rule }, top: if y == 1 { 0.8pt }),
    table.header(..columns.map(column => strong(loose(column.name)))),
    ..range(columns.first().cells.len())
      .map(row => columns.map(column => cell(column, column.cells.at(row))))
      .flatten(),
  )
})

#let draw(item) = if item.type == "paragraph" {
  par(loose(item.text))
} else if item.type == "bullets" {
  bullets(item.items)
} else if item.type == "chart" {
  align(center, layout(room => {
    let picture = image.with(bytes(item.svg), format: "svg", alt: item.description)
    let width = calc.min(item.inches * 1in, room.width)
    if measure(picture(width: width)).height > 23cm { picture(height: 23cm) } else {
      picture(width: width)
    }
  }))
} else if item.type == "facts" {
  block(width: 100%, stroke: rule, radius: 2pt, inset: 7pt, breakable: item.pairs.len() > 8, {
    set text(size: 8pt)
    strong(loose(item.title))
    grid(
      columns: (3.4cm, 1fr), column-gutter: 8pt, row-gutter: 0.7em,
      ..item.pairs.map(((label, words)) => (text(fill: soft, loose(label)), loose(words))).flatten(),
    )
  })
} else {
  if item.columns.len() > 0 { grid-of(item.columns) }
  small({
    par(loose(item.caption))
    bullets(item.notes)
  })
}

#text(size: 17pt, weight: "bold", loose(report.title)) \
#text(fill: soft, report.subtitle)

#if report.conclusion != none {
  let (headline, details, caveats, tone) = report.conclusion
  let color = colors.at(tone)
  block(width: 100%, inset: 10pt, fill: color.lighten(93%), stroke: (left: 3pt + color), {
    par(text(size: 11.5pt, weight: "bold", fill: color, loose(headline)))
    for words in details { par(loose(words)) }
    if caveats.len() > 0 {
      par(strong("Keep in mind"))
      bullets(caveats)
    }
  })
}

#for section in report.sections {
  heading(section.title)
  for item in section.blocks { draw(item) }
}
