"""The productions for operators, predicates and primary expressions, and for aliases."""

from collections.abc import Sequence

from sparkish.errors import UnsupportedError
from sparkish.sql.parser.call_parser import CallParser, build_call
from sparkish.sql.parser.literal_parser import KEYWORD_LITERALS
from sparkish.sql.parser.token_parser import END
from sparkish.sql.parser.tokenizer import NUMBER_TOKEN, STRING_TOKEN
from sparkish.sql.syntax import expressions as ex
from sparkish.sql.syntax.relations import Relation
from sparkish.sql.types.constants import STRING

# From the lowest precedence to the highest. All are left-associative.
_PRECEDENCE_LEVELS = (
    ("=", "==", "<=>", "<>", "!=", "<", "<=", ">", ">=", "!<", "!>"),
    ("|",),
    ("^",),
    ("&",),
    ("<<", ">>", ">>>"),
    ("+", "-", "||"),
    ("*", "/", "%", "DIV"),
)
_PRECEDENCES = {operator: level for level, group in enumerate(_PRECEDENCE_LEVELS) for operator in group}
_OPERATOR_FUNCTIONS = {"=": "==", "!<": ">=", "!>": "<=", "||": "concat", "DIV": "div"}
_UNARY_FUNCTIONS = {"-": "-", "+": "+", "~": "~"}
_PATTERN_FUNCTIONS = {"LIKE": "like", "ILIKE": "ilike", "RLIKE": "rlike", "REGEXP": "rlike"}
_NEGATABLE_PREDICATES = frozenset({"BETWEEN", "IN", *_PATTERN_FUNCTIONS})
SET_OPERATORS = frozenset({"UNION", "INTERSECT", "EXCEPT", "MINUS"})
# These words start a clause, unless they are followed by something that ends a select item.
_CLAUSE_KEYWORDS = SET_OPERATORS | {
    *("SELECT", "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "LATERAL", "FOR"),
    *("ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT", "OFFSET", "PIVOT", "UNPIVOT", "TABLESAMPLE"),
}
_ITEM_TERMINATORS = frozenset({END, ",", ")", "FROM"})


def build_connective(name: str, operands: Sequence[ex.Expression]) -> ex.Expression:
    """Return a balanced tree of `and` or `or`, so that a long chain does not exhaust the stack."""
    if len(operands) == 1:
        return operands[0]
    middle = (len(operands) + 1) // 2
    return build_call(
        name, *(build_connective(name, half) for half in (operands[:middle], operands[middle:]))
    )


def get_row_items(expression: ex.Expression) -> tuple[ex.Expression, ...]:
    """Return the items of `(a, b)` or `struct(a, b)`, or else `expression` alone."""
    if isinstance(expression, ex.FunctionCall) and expression.name.lower() == "struct":
        return expression.arguments
    return (expression,)


class ExpressionParser(CallParser):
    def parse_query(self) -> Relation:
        raise NotImplementedError

    def parse_expression(self) -> ex.Expression:
        disjuncts = []
        while True:
            conjuncts = [self._parse_predicate()]
            while self.accept("AND"):
                conjuncts.append(self._parse_predicate())
            disjuncts.append(build_connective("and", conjuncts))
            if not self.accept("OR"):
                return build_connective("or", disjuncts)

    def parse_value_expression(self, min_precedence: int = 0) -> ex.Expression:
        left = self._parse_operand()
        while True:
            operator, token_count = self._peek_binary_operator()
            precedence = _PRECEDENCES.get(operator, -1)
            if precedence < min_precedence:
                return left
            self._index += token_count
            right = self.parse_value_expression(precedence + 1)
            if operator in ("<>", "!="):
                left = build_call("not", build_call("==", left, right))
            else:
                left = build_call(_OPERATOR_FUNCTIONS.get(operator, operator), left, right)

    def parse_named_expression(self) -> ex.Expression:
        expression = self.parse_expression()
        if self.accept("AS") or self.is_at_implicit_alias() or self.peek() == "(":
            if self.peek() == "(":
                return ex.Alias(expression, self.parse_parenthesized_list(self.parse_identifier))
            return ex.Alias(expression, (self.parse_identifier(),))
        return expression

    def is_at_implicit_alias(self) -> bool:
        if self.peek() in _CLAUSE_KEYWORDS:
            return self.peek(1) in _ITEM_TERMINATORS and not self.is_at("FROM", END)
        return self.is_at_identifier()

    def is_at_subquery(self) -> bool:
        """Return whether the parentheses at the cursor enclose a query."""
        offset = 1
        while self.peek(offset) == "(":
            follower = self.peek(self.find_closing_offset(offset) + 1)
            if follower != ")" and follower not in SET_OPERATORS | {"ORDER", "SORT", "LIMIT", "OFFSET", "|>"}:
                return False
            offset += 1
        key, follower = self.peek(offset), self.peek(offset + 1)
        if key in ("SELECT", "WITH"):
            return follower not in (",", ")")
        return key in ("VALUES", "TABLE", "FROM") and (
            follower in ("(", NUMBER_TOKEN, STRING_TOKEN) or self.is_at_identifier(offset + 1)
        )

    def _peek_binary_operator(self) -> tuple[str, int]:
        """Return the next operator and the number of its tokens."""
        key = self.peek()
        if key == ">" and self.peek(1) == ">":
            return (">>>", 3) if self.peek(2) == ">" else (">>", 2)
        return ("", 0) if key == "DIV" and self.peek(1) in _ITEM_TERMINATORS else (key, 1)

    def _parse_predicate(self) -> ex.Expression:
        if self.peek() in ("NOT", "!") and self.peek(1) not in _ITEM_TERMINATORS:
            self.consume()
            return build_call("not", self._parse_predicate())
        operand = self.parse_value_expression()
        if self.peek() == "IS" and self.peek(1) not in _ITEM_TERMINATORS:
            self.consume()
            return self._parse_is_predicate(operand)
        is_negated = self.peek(1) in _NEGATABLE_PREDICATES and self.accept("NOT")
        if self.peek() not in _NEGATABLE_PREDICATES or self.peek(1) in _ITEM_TERMINATORS:
            return operand
        keyword = self.consume().upper()
        predicate: ex.Expression
        if keyword == "BETWEEN":
            lower_bound = self.parse_value_expression()
            self.expect("AND")
            predicate = build_call("between", operand, lower_bound, self.parse_value_expression())
        elif keyword == "IN":
            predicate = self._parse_in_predicate(operand)
        elif self.peek() in ("ANY", "SOME", "ALL") and self.peek(1) == "(" and keyword in ("LIKE", "ILIKE"):
            return self._parse_quantified_like(keyword.lower(), operand, is_negated)
        else:
            predicate = self._parse_pattern_predicate(_PATTERN_FUNCTIONS[keyword], operand)
        return build_call("not", predicate) if is_negated else predicate

    def _parse_is_predicate(self, operand: ex.Expression) -> ex.Expression:
        is_negated = self.accept("NOT")
        keyword = self.expect_any("NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT")
        if keyword in ("NULL", "UNKNOWN"):
            return build_call("isnotnull" if is_negated else "isnull", operand)
        if keyword == "DISTINCT":
            self.expect("FROM")
            predicate, is_negated = build_call("<=>", operand, self.parse_value_expression()), not is_negated
        else:
            predicate = build_call("<=>", operand, KEYWORD_LITERALS[keyword])
        return build_call("not", predicate) if is_negated else predicate

    def _parse_in_predicate(self, operand: ex.Expression) -> ex.Expression:
        if self.is_at("(", ")"):
            self.reject("INVALID_SQL_SYNTAX.EMPTY_IN_PREDICATE", "IN needs at least one value.")
        # `IN ((SELECT ...))` is a list of one scalar subquery.
        is_list = self.is_at("(", "(") and self.peek(self.find_closing_offset(1) + 1) == ")"
        if self.peek() == "(" and not is_list and self.is_at_subquery():
            return ex.Subquery("in", self.parse_parenthesized(self.parse_query), get_row_items(operand))
        return build_call("in", operand, *self.parse_parenthesized_list(self.parse_expression))

    def _parse_quantified_like(self, name: str, operand: ex.Expression, is_negated: bool) -> ex.Expression:
        connective = "and" if self.consume().upper() == "ALL" else "or"
        if self.is_at("(", ")"):
            self.reject("INVALID_SQL_SYNTAX.EMPTY_QUANTIFIED_PATTERN", "LIKE needs at least one pattern.")
        patterns = self.parse_parenthesized_list(self.parse_expression)
        matches = [build_call(name, operand, pattern) for pattern in patterns]
        return build_connective(connective, [build_call("not", m) if is_negated else m for m in matches])

    def _parse_pattern_predicate(self, name: str, operand: ex.Expression) -> ex.Expression:
        pattern = self.parse_value_expression()
        if name == "rlike" or not self.is_at("ESCAPE", STRING_TOKEN):
            return build_call(name, operand, pattern)
        self.consume()
        escape = self.parse_string()
        if len(escape) != 1:
            self.reject("INVALID_ESC", f"The escape string '{escape}' must have exactly one character.")
        return build_call(name, operand, pattern, ex.Literal(escape, STRING))

    def _parse_operand(self) -> ex.Expression:
        key = self.peek()
        if key in _UNARY_FUNCTIONS and not self.is_at("-", NUMBER_TOKEN):
            self.consume()
            return build_call(_UNARY_FUNCTIONS[key], self._parse_operand())
        operand = self._parse_primary_expression()
        while True:
            if self.accept("["):
                operand = ex.ExtractValue(operand, self.parse_value_expression())
                self.expect("]")
            elif self.accept("."):
                operand = ex.ExtractValue(operand, ex.Literal(self.parse_identifier(), STRING))
            elif self.accept("::"):
                operand = ex.Cast(operand, self.parse_data_type())
            elif self.peek(1) not in _ITEM_TERMINATORS and self.accept("COLLATE"):
                self.parse_default_collation()
            elif self.peek() == ":":
                raise UnsupportedError("Variant paths, such as `column:field`, are not supported.")
            else:
                return operand

    def _parse_primary_expression(self) -> ex.Expression:
        if literal := self.parse_optional_literal():
            return literal
        key, follower = self.peek(), self.peek(1)
        if follower == "->" or (key == "(" and self.peek(self.find_closing_offset() + 1) == "->"):
            return self._parse_lambda_function()
        if key == "(":
            if self.is_at_subquery():
                return ex.Subquery("scalar", self.parse_parenthesized(self.parse_query))
            return self._parse_row_or_parentheses()
        if key == "*":
            return self._parse_star_item(())
        if key == "CASE" and self._is_at_case_expression():
            return self._parse_case_expression()
        if not self.is_at_identifier():
            self.raise_syntax_error("an expression")
        if key == "FROM" and self.is_at_identifier(1) and follower not in ("AS", "FROM", "IS", "IN"):
            self.reject("TRAILING_COMMA_IN_SELECT", "Expected an expression before FROM.")
        return self._parse_name_or_call()

    def _parse_name_or_call(self) -> ex.Expression:
        if self.peek(1) == "(":
            if special_form := self.parse_optional_special_form():
                return special_form
            if self.accept("EXISTS"):
                if self.is_at_subquery():
                    return ex.Subquery("exists", self.parse_parenthesized(self.parse_query))
                return self.parse_call("exists")
        parts = self.parse_multipart_name()
        if self.peek() == "(":
            return self.parse_call(".".join(parts))
        if self.is_at(".", "*"):
            self.consume()
            return self._parse_star_item(parts)
        return ex.ColumnReference(parts)

    def _parse_star_item(self, qualifier: tuple[str, ...]) -> ex.Star:
        self.expect("*")
        if not self.is_at("EXCEPT", "("):
            return ex.Star(qualifier)
        self.consume()
        names = self.parse_parenthesized_list(self.parse_multipart_name)
        return ex.Star(qualifier, excluded=tuple(ex.ColumnReference(parts) for parts in names))

    def _parse_row_or_parentheses(self) -> ex.Expression:
        items = self.parse_parenthesized_list(self.parse_named_expression)
        if len(items) > 1:
            return build_call("struct", *items)
        if isinstance(items[0], ex.Alias):
            self.reject("PARSE_SYNTAX_ERROR", "An expression in parentheses cannot have an alias.")
        return items[0]

    def _parse_lambda_function(self) -> ex.Lambda:
        if self.peek() == "(":
            parameters = self.parse_parenthesized_list(self.parse_identifier)
        else:
            parameters = (self.parse_identifier(),)
        self.expect("->")
        return ex.Lambda(parameters, self.parse_expression())

    def _is_at_case_expression(self) -> bool:
        """Return whether `CASE` is a keyword here, and not a column."""
        offset = 1
        while (key := self.peek(offset)) not in ("WHEN", END, ",", ")"):
            offset = (self.find_closing_offset(offset) if key == "(" else offset) + 1
        return key == "WHEN" and self.peek(1) not in ("FROM", "AS", "=", "IS", "IN", "THEN", "END")

    def _parse_case_expression(self) -> ex.Expression:
        self.expect("CASE")
        operand = None if self.peek() == "WHEN" else self.parse_expression()
        arguments: list[ex.Expression] = []
        while not arguments or self.peek() == "WHEN":
            self.expect("WHEN")
            condition = self.parse_expression()
            self.expect("THEN")
            arguments += [
                build_call("==", operand, condition) if operand else condition,
                self.parse_expression(),
            ]
        if self.accept("ELSE"):
            arguments.append(self.parse_expression())
        self.expect("END")
        return build_call("when", *arguments)
