// The values of one run of a Program, and what each kind of step makes of them.
#pragma once

#include "program/geometry.h"
#include "program/program.h"

namespace jsparse::program {

// A tensor, or else one kind of geometry.
struct Value {
  Buffer tensor;
  int64_t batch_size = 0;  // of indices, or zero for one more than their last item
  std::shared_ptr<Sites> sites;
  std::shared_ptr<RowMap> map;
  std::shared_ptr<Groups> points;
  std::shared_ptr<Groups> runs;  // for attention: the rows of each window, or those of each item along a curve's `map`
};

class Values {
 public:
  std::map<int, Buffer> live;  // for each step "sites" that is padded, by its result, the count on the device

  // The `given` are the inputs and the weights.
  Values(const Program& program, std::vector<Value> given) : program_(program), values_(std::move(given)) {
    values_.resize(program.value_count);
  }

  Value& operator[](int number) { return values_[number]; }

  // It leaves no values. No result shares its memory with anything else.
  std::vector<Value> take_outputs(const Device& device) {
    std::vector<Value> outputs;
    for (const Port& output : program_.outputs) outputs.push_back(values_[output.value]);
    values_.clear();
    for (int i = 0; i < program_.results; ++i) {
      Buffer& result = outputs[i].tensor;
      if (!result.dtype) JS_REFUSE("the output %s is no tensor", program_.outputs[i].name.c_str());
      if (result.block.use_count() != 1) result = copied(device, result);
    }
    return outputs;
  }

  void check_inputs() const {
    std::vector<std::pair<std::string, int64_t>> named;
    for (size_t i = 0; i < program_.inputs.size(); ++i) {
      const Port& port = program_.inputs[i];
      const Buffer& given = values_[i].tensor;
      const char* name = port.name.c_str();
      if (port.dtype && given.dtype != port.dtype)
        fail(JSPARSE_WRONG_TYPE, "the model needs %s of type %s, got %s", name, jsparse_dtype_name(port.dtype),
             jsparse_dtype_name(given.dtype));
      if (!port.shape.empty() && size_t(given.rank) != port.shape.size())
        JS_REFUSE("the model needs %s with %zu axes, got %d", name, port.shape.size(), given.rank);
      for (size_t axis = 0; axis < port.shape.size(); ++axis) {
        const Json& length = port.shape[axis];
        const auto is_same = [&](const auto& known) { return known.first == length.string; };
        if (length.kind == Json::kText) named.emplace_back(length.string, given.shape[axis]);
        const int64_t wanted = length.kind == Json::kText ? std::find_if(named.begin(), named.end(), is_same)->second
                               : length                   ? int64_t(length.value)
                                                          : given.shape[axis];
        if (given.shape[axis] != wanted)
          JS_REFUSE("the model needs axis %zu of %s to have length %lld, got %lld", axis, name, (long long)wanted,
                    (long long)given.shape[axis]);
      }
    }
  }

  const Value& only(const Given& given) const {
    if (given.values.size() != 1) JS_REFUSE("a step of the Program needs one value, got %zu", given.values.size());
    return values_[given.values[0]];
  }

  Sites& sites_of(const Given& given) const { return required(only(given).sites, "sites"); }

  std::vector<double> reals(const Given& given) const {
    std::vector<double> numbers;
    return append_reals(given, numbers), numbers;
  }

  void append_reals(const Given& given, std::vector<double>& numbers) const {
    for (const Number& number : given.numbers) {
      const Value* value = number.counted < 0 ? nullptr : &values_[number.counted];
      const int64_t count = !value         ? 1
                            : number.items ? required(value->sites, "sites").items
                            : value->sites ? value->sites->indices.rows()
                                           : value->tensor.rows();
      numbers.push_back(number.written * count);
    }
  }

  // Those of a step "sites".
  struct SiteArguments {
    Numbers stride, bounds;
    int64_t batch_size;
  };

  SiteArguments site_arguments(const Step& step) const {
    const std::vector<Given>& given = step.arguments;
    const Numbers stride = integers(given[1], 1), declared = integers(given[3], 0, 1, true);
    return {stride, integers(given[2], 1, stride.size(), true),
            declared.empty() ? only(given[0]).batch_size : declared[0]};
  }

  // Begins a step "derive".
  Search search(const Device& device, const Step& step) const {
    Sites& finer = sites_of(step.arguments[0]);
    const int axes = finer.axes();
    return finer.search(device, integers(step.arguments[4], 1, axes), taps_of(step, axes, true),
                        integers(step.arguments[5], 1, axes, true));
  }

  // Any other step that isn't a call.
  void act(const Device& device, const Step& step) {
    const std::vector<Given>& given = step.arguments;
    const Value& source = only(given[0]);
    Value* results = &values_[step.first_result];
    switch (step.action) {
      case Action::kReshape:
        results->tensor = reshaped(source.tensor, integers(given[1], 0));
        return;
      case Action::kSites: {
        const auto [stride, bounds, batch_size] = site_arguments(step);
        results->sites = std::make_shared<Sites>(Sites::checked(device, source.tensor, stride, bounds, batch_size));
        return;
      }
      case Action::kVoxels: {
        Buffer first;
        Groups& points = *(results[1].points = std::make_shared<Groups>());
        results[0].sites =
            std::make_shared<Sites>(Sites::of_points(device, source.tensor, reals(given[1]), points, first));
        results[2].map = std::make_shared<RowMap>(first, source.tensor.rows());
        return;
      }
      case Action::kSubset: {
        Buffer rows;
        const Sites& all = sites_of(given[0]);
        results[0].sites = std::make_shared<Sites>(all.subset(device, only(given[1]).tensor, rows));
        results[1].map = std::make_shared<RowMap>(rows, all.indices.rows());
        return;
      }
      case Action::kUnion: {
        // The same sites keep the order of the first. They are a copy, since lanes order their work by value: two
        // values with one set could have one lane search its hash table while another builds it.
        Sites &first = sites_of(given[0]), &other = sites_of(given[1]);
        results->sites = std::make_shared<Sites>(other.matched(device, first) ? first : first.united(device, other));
        return;
      }
      case Action::kMatch: {
        const std::optional<RowMap> rows = sites_of(given[0]).matched(device, sites_of(given[1]));
        if (!rows)
          JS_REFUSE("`cat` and `*` need tensors on the same sites: pass onto= to the convolution that made one");
        results->map = std::make_shared<RowMap>(*rows);
        return;
      }
      case Action::kMap: {
        Sites& read = sites_of(given[0]);
        results->map =
            std::make_shared<RowMap>(read.map_onto(device, sites_of(given[4]), taps_of(step, read.axes(), false)));
        return;
      }
      case Action::kInverse:
        results->map = std::make_shared<RowMap>(required(source.map, "a map").inverse(device));
        return;
      case Action::kCurve: {
        Sites& sites = sites_of(given[0]);
        results->map = std::make_shared<RowMap>(sites.along_curve(
            device, integers(given[1], 0), integers(given[2], 0, 1)[0], integers(given[3], 0, 1, true)));
        results->runs = std::make_shared<Groups>(sites.by_item(device));
        results->runs->order = results->map->entries.viewed({sites.indices.rows()});
        return;
      }
      case Action::kWindows: {
        Sites& sites = sites_of(given[0]);
        results->runs = std::make_shared<Groups>(
            sites.by_window(device, integers(given[1], 1, sites.axes()), integers(given[2], 0, sites.axes())));
        return;
      }
      default:
        results->tensor = source.points ? source.points->indices : sites_of(given[0]).indices;
        results->batch_size = source.points ? 0 : source.sites->items;
    }
  }

  // A convolution may be given its `packed` weights.
  void call(const Device& device, const Step& step, const Buffer& packed) {
    std::vector<Argument>& arguments = arguments_[step.operation];
    arguments.resize(step.arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      arguments[i].tensors.clear(), arguments[i].numbers.clear();
      const Given& given = step.arguments[i];
      if (given.part != Part::kNone) {
        arguments[i] = part_of(device, step, given.part,
                               only(step.arguments[step.arguments[0].part != Part::kNone]).tensor.rows());
        continue;
      }
      for (int value : given.values) arguments[i].tensors.push_back(values_[value].tensor);
      append_reals(given, arguments[i].numbers);
    }
    if (packed.dtype) arguments[&step["packed"] - step.arguments.data()].tensors.assign(1, packed);
    Buffers made = run(device, step.operation, arguments, step.results);
    for (size_t i = 0; i < made.size(); ++i) values_[step.first_result + i].tensor = std::move(made[i]);
  }

 private:
  template <class T>
  static T& required(const std::shared_ptr<T>& geometry, const char* kind) {
    if (!geometry) JS_REFUSE("a step of the Program needs %s, and got another kind of value", kind);
    return *geometry;
  }

  const Groups& groups_of(const Device& device, const Value& value) const {
    if (value.runs) return *value.runs;
    return value.points ? *value.points : required(value.sites, "sites").by_item(device);
  }

  // Unless `axes` is negative there are that many, or none if they are `optional`.
  Numbers integers(const Given& given, int64_t least, int axes = -1, bool optional = false) const {
    Numbers numbers;
    for (double number : reals(given))
      numbers.push_back(Json{Json::kNumber, number}.integer("an attribute", least, INT32_MAX));
    if (axes >= 0 && numbers.size() != size_t(axes) && !(optional && numbers.empty()))
      JS_REFUSE("a step of the Program needs %d numbers, got %zu", axes, numbers.size());
    return numbers;
  }

  // From the three arguments after the first.
  Taps taps_of(const Step& step, int axes, bool optional) const {
    const Taps taps{integers(step.arguments[1], 1), integers(step.arguments[2], -INT32_MAX),
                    integers(step.arguments[3], 1)};
    taps.validate(optional && !taps.axes() ? 0 : axes);
    return taps;
  }

  static Buffer reshaped(const Buffer& x, const Numbers& shape) {
    int64_t count = 1;
    bool sound = x.dtype && !shape.empty() && shape.size() <= JSPARSE_MAX_RANK;
    for (int64_t length : shape) sound = sound && !__builtin_mul_overflow(count, length, &count);
    if (!sound || count != x.numel())
      JS_REFUSE("can't reshape %lld values to [%s]", (long long)x.numel(), listed(shape).c_str());
    return x.viewed(shape);
  }

  // `rows` are those of the step's first tensor, which the row numbers must be for.
  Argument part_of(const Device& device, const Step& step, Part part, int64_t rows) const {
    if (step.over < 0) return part == Part::kTargets ? Argument(rows) : Argument();
    const Value& over = values_[step.over];
    const auto fitting = [&](int64_t wanted) {
      if (rows != wanted)
        JS_REFUSE("%s needs one row per site, got %lld values and %lld sites", step.name.c_str(), (long long)rows,
                  (long long)wanted);
    };
    if (part <= Part::kTargets) {
      RowMap& map = required(over.map, "a map");
      fitting(map.sources);
      if (part == Part::kTargets) return map.targets();
      if (part == Part::kEntries) return map.entries;
      return part == Part::kPlan ? map.plan(device) : map.pairs(device);
    }
    if (part >= Part::kSites) {
      const Sites& sites = required(over.sites, "sites");
      fitting(step.name == "from_dense" ? sites.items : sites.indices.rows());
      if (sites.bounds.empty()) JS_REFUSE("%s needs sites with bounds", step.name.c_str());
      if (part == Part::kSites) return sites.indices;
      if (part == Part::kItems) return sites.items;
      return part == Part::kOrigin ? Numbers(sites.axes(), 0) : part == Part::kStep ? sites.stride : sites.bounds;
    }
    const Groups& groups = groups_of(device, over);
    fitting(step.name == "spread" ? groups.count : groups.indices.rows());
    if (part == Part::kGroups) return required(over.points, "points").count;
    if (part == Part::kStarts)
      return step.name == "merge_points" ? groups.starts : groups.starts.viewed({groups.count + 1});
    return part == Part::kOrder ? groups.order : groups.indices;
  }

  const Program& program_;
  std::vector<Value> values_;
  std::map<const jsparse_operation*, std::vector<Argument>> arguments_;  // whose memory the next call uses again
};

}  // namespace jsparse::program
