// A Program, read from JSON and checked. docs/deploy.md describes the format.
//
// Values are numbered in the order in which they appear: the inputs, the weights, and then each step's results. So a
// step can name only what is there before it, and nothing is assigned twice.
#pragma once

#include <utility>

#include "program/window.h"

namespace jsparse::program {

constexpr int kFormat = 2;  // which adds the 8-bit operations to 1

// What the executor does itself. Any other step calls an operation of the library.
enum class Action {
  kCall,
  kReshape,
  kSites,
  kVoxels,
  kDerive,
  kSubset,
  kUnion,
  kMatch,
  kMap,
  kInverse,
  kCurve,
  kWindows,
  kIndices
};

struct Builtin {
  const char* name;
  int results;
  std::vector<jsparse_parameter> parameters;
};

// In the order of Action, after kCall.
inline const std::vector<Builtin>& builtins() {
  constexpr jsparse_role kValue = JSPARSE_INPUT, kNumbers = JSPARSE_ATTRIBUTE;
  static const auto& all = *new std::vector<Builtin>{
      {"reshape", 1, {{"x", kValue}, {"shape", kNumbers}}},
      {"sites", 1, {{"positions", kValue}, {"stride", kNumbers}, {"bounds", kNumbers}, {"batch_size", kNumbers}}},
      {"voxels", 3, {{"positions", kValue}, {"voxel_size", kNumbers}}},
      {"derive",
       1,
       {{"of", kValue},
        {"size", kNumbers},
        {"first", kNumbers},
        {"spacing", kNumbers},
        {"step", kNumbers},
        {"bounds", kNumbers}}},
      {"subset", 2, {{"of", kValue}, {"mask", kValue}}},
      {"union", 1, {{"of", kValue}, {"other", kValue}}},
      {"match", 1, {{"of", kValue}, {"centres", kValue}}},
      {"map", 1, {{"of", kValue}, {"size", kNumbers}, {"first", kNumbers}, {"spacing", kNumbers}, {"centres", kValue}}},
      {"inverse", 1, {{"of", kValue}}},
      {"curve", 1, {{"of", kValue}, {"axes", kNumbers}, {"hilbert", kNumbers}, {"depth", kNumbers}}},
      {"windows", 1, {{"of", kValue}, {"size", kNumbers}, {"shift", kNumbers}}},
      {"indices", 1, {{"of", kValue}}}};
  return all;
}

// The operations that a Program may call. Each is safe on any tensors that pass its checks, once its row numbers come
// from the executor.
constexpr std::string_view kCallable =
    " activate affine attention attention_grad cast combine compare conv conv_weight_grad decode_boxes depthwise"
    " depthwise_weight_grad divide dropout floor from_dense full_grid gate gather_taps global_pool join merge_points"
    " apply_norm norm norm_grad patch_attention permute place_points pool pool_grad power rotate row_norm row_norm_grad"
    " scatter_taps split spread take_rows to_dense to_floats uniform conv_int8 pool_int8 rescale"
    " group_edges edge_attention edge_attention_grad edge_reduce edge_reduce_grad ";  // these trust no row numbers

// The parameters that take row numbers, their count, or a dense grid. They are filled from the geometry that a step is
// "over".
enum class Part {
  kNone,
  kPlan,
  kPairs,
  kEntries,
  kTargets,
  kOrder,
  kStarts,
  kIndices,
  kGroups,
  kSites,
  kItems,
  kOrigin,
  kStep,
  kSize
};

inline Part part_for(const jsparse_parameter& parameter) {
  constexpr std::pair<const char*, Part> kParts[] = {
      {"map", Part::kPlan},    {"pairs", Part::kPairs},   {"table", Part::kEntries},   {"targets", Part::kTargets},
      {"order", Part::kOrder}, {"starts", Part::kStarts}, {"indices", Part::kIndices}, {"voxels", Part::kGroups},
      {"sites", Part::kSites}, {"items", Part::kItems},   {"origin", Part::kOrigin},   {"step", Part::kStep},
      {"size", Part::kSize}};
  const std::string_view name = parameter.name;
  for (const auto& [known, part] : kParts)
    if (name == known) return part;
  return name == "rows" && parameter.role == JSPARSE_INPUT ? Part::kEntries : Part::kNone;
}

// The number that is written out, times the count of some value's rows or items if one is named.
struct Number {
  double written = 0;
  int counted = -1;
  bool items = false;
};

struct Given {
  std::string_view name;
  Part part = Part::kNone;
  std::vector<int> values;
  std::vector<Number> numbers;
};

struct Step {
  std::string name;
  Action action = Action::kCall;
  const jsparse_operation* operation = nullptr;
  std::vector<Given> arguments;  // one for each parameter
  int over = -1, first_result = 0, results = 0;

  // The parameter must exist.
  const Given& operator[](std::string_view parameter) const {
    return *std::find_if(arguments.begin(), arguments.end(), [&](const Given& each) { return each.name == parameter; });
  }
  Given& operator[](std::string_view parameter) { return const_cast<Given&>(std::as_const(*this)[parameter]); }

  bool is_conv() const { return name == "conv" || name == "conv_int8"; }

  std::vector<int> reads() const {
    std::vector<int> values(over >= 0, over);
    for (const Given& given : arguments) {
      values.insert(values.end(), given.values.begin(), given.values.end());
      for (const Number& number : given.numbers)
        if (number.counted >= 0) values.push_back(number.counted);
    }
    return values;
  }
};

// An input or an output. Axes that have a name take any length, the same wherever that name stands.
struct Port {
  std::string name;
  jsparse_dtype dtype = JSPARSE_NONE;  // or any
  std::vector<Json> shape;             // or any, if it is empty
  int value = 0;
};

inline jsparse_dtype dtype_named(const std::string& name) {
  for (jsparse_dtype dtype = JSPARSE_NONE + 1; dtype < JSPARSE_DTYPE_COUNT; ++dtype)
    if (name == jsparse_dtype_name(dtype)) return dtype;
  JS_REFUSE("%s is no type", name.c_str());
}

class Program {
 public:
  std::vector<Port> inputs, outputs;
  std::vector<std::string> weights;
  std::vector<Step> steps;
  int results = 0;  // the first outputs are tensors for the caller, and the others are kept for another Program
  int value_count = 0;

  explicit Program(std::string_view text) {
    const Json whole = JsonReader::read(text);
    if (const int64_t format = whole["format"].integer("the format", 1, INT32_MAX); format > kFormat)
      JS_REFUSE("it has format %lld, and this JSparse reads up to format %d: upgrade JSparse", (long long)format,
                kFormat);
    for (const Json& input : whole["inputs"].list("the inputs")) inputs.push_back(read_input(input));
    for (const Json& name : whole["weights"].list("the weights")) weights.push_back(name.text("a weight's name"));
    value_count = given_count();
    for (const Json& step : whole["steps"].list("the steps")) read_step(step);
    for (const Json& output : whole["outputs"].list("the outputs"))
      outputs.push_back({output["name"].text("an output's name"), JSPARSE_NONE, {}, use(output["value"])});
    results = outputs.size();
    if (whole["kept"])
      for (const Json& kept : whole["kept"].list("the kept values"))
        outputs.push_back({"", JSPARSE_NONE, {}, use(kept)});
  }

  // The values that no step makes.
  int given_count() const { return inputs.size() + weights.size(); }

 private:
  static constexpr int kMostResults = 1 << 10, kMostValues = 1 << 20;

  static Port read_input(const Json& input) {
    Port port{input["name"].text("an input's name")};
    if (input["dtype"]) port.dtype = dtype_named(input["dtype"].text("an input's type"));
    if (input["shape"]) port.shape = input["shape"].list("an input's shape");
    for (const Json& length : port.shape)
      if (length && length.kind != Json::kText) length.integer("an axis of an input", 0, INT32_MAX);
    return port;
  }

  int use(const Json& number) const { return number.integer("a value's number", 0, value_count - 1); }

  Number read_number(const Json& number) const {
    if (number.kind != Json::kObject) return {number.expect(Json::kNumber, "an attribute").value};
    const bool items = bool(number["items"]);
    return {double(number["times"].integer("a count's factor", 1, INT32_MAX)), use(number[items ? "items" : "rows"]),
            items};
  }

  // Gives the step its action, and returns its parameters.
  static std::vector<jsparse_parameter> identify(Step& step) {
    for (size_t i = 0; i < builtins().size(); ++i) {
      if (step.name != builtins()[i].name) continue;
      if (step.results != builtins()[i].results)
        JS_REFUSE("%s has %d results", step.name.c_str(), builtins()[i].results);
      return step.action = Action(i + 1), builtins()[i].parameters;
    }
    if (kCallable.find(" " + step.name + " ") == kCallable.npos) JS_REFUSE("a Program can't run %s", step.name.c_str());
    step.operation = operation_named(step.name.c_str());
    std::vector<jsparse_parameter> parameters;
    for (int i = 0; const jsparse_parameter* found = jsparse_parameter_at(step.operation, i); ++i)
      if (found->role != JSPARSE_OUTPUT) parameters.push_back(*found);
    return parameters;
  }

  void read_step(const Json& written) {
    Step step{written["op"].text("a step's op")};
    step.results = written["results"].integer("a step's count of results", 1, kMostResults);
    const std::vector<jsparse_parameter> parameters = identify(step);
    if (written["over"]) step.over = use(written["over"]);
    for (const jsparse_parameter& parameter : parameters)
      step.arguments.push_back({parameter.name, step.operation ? part_for(parameter) : Part::kNone});
    for (const Json& argument : written["args"].members("a step's args")) {
      const auto is_named = [&](const jsparse_parameter& parameter) { return argument.key == parameter.name; };
      const size_t place = std::find_if(parameters.begin(), parameters.end(), is_named) - parameters.begin();
      if (place == parameters.size() || step.arguments[place].part != Part::kNone)
        JS_REFUSE("%s takes no argument %s", step.name.c_str(), argument.key.c_str());
      Given& given = step.arguments[place];
      for (const Json& entry : argument.list("an argument"))
        parameters[place].role == JSPARSE_INPUT ? given.values.push_back(use(entry))
                                                : given.numbers.push_back(read_number(entry));
    }
    step.first_result = value_count;
    if ((value_count += step.results) > kMostValues) JS_REFUSE("a Program has up to %d values", kMostValues);
    steps.push_back(std::move(step));
  }
};

}  // namespace jsparse::program
